model Room "A heated room"
  parameter Real C(unit = "J/K") = 2e5 "Heat capacity";
  parameter Real G(unit = "W/K") = 100 "Loss through the walls";
  parameter Real T_start(unit = "K") = 290;
  input Real heat(unit = "W", min = 0, max = 4000, start = 0);
  input Real outside(unit = "K", start = 278);
  output Real T(unit = "K", start = T_start, fixed = true);
equation
  assert(T < 330, "The room is on fire");
  C * der(T) = heat - G * (T - outside);
end Room;

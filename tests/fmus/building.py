"""Builds tank.c as an FMU."""

import subprocess
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import fmpy
from fmpy import fmi2, fmi3

SOURCE = Path(__file__).with_name("tank.c")
INPUT, PARAMETER = 'causality="input"', 'causality="parameter" variability="fixed"'
# In the order of their value references: the name, the type, its role, and its values.
VARIABLES = [
    ("valve", "Real", INPUT, 'start="0" min="0" max="4" unit="m3/s"'),
    ("feed[1]", "Real", INPUT, 'start="0"'),
    ("feed[2]", "Real", INPUT, 'start="0"'),
    ("pump", "Boolean", f'{INPUT} variability="discrete"', 'start="false"'),
    ("tank.level", "Real", 'causality="output" initial="exact"', 'start="1" unit="m"'),
    ("rise", "Real", "", 'derivative="5"'),
    ("tank.area", "Real", PARAMETER, 'start="1"'),
    ("leak", "Real", PARAMETER, 'start="1"'),
    ("burst", "Real", PARAMETER, 'start="1e9"'),
    ("full", "Real", PARAMETER, 'start="1e9"'),
    ("mode", "Integer", f'{INPUT} variability="discrete"', 'start="0" min="0" max="2"'),
    ("spills", "Integer", 'variability="discrete"', ""),
]
_FOLDER = tempfile.TemporaryDirectory()


@cache
def tank(version=2, kind="CoSimulation", alone=False, euler=False, fixed_step=None):
    """Returns the path of a tank's FMU. With `euler`, it steps as OpenModelica's do."""
    folder = Path(tempfile.mkdtemp(dir=_FOLDER.name))
    # FMPy loads every function of the standard. A weak one gives way to tank.c's.
    kinds = fmi2.FMU2Slave, fmi2.FMU2Model, fmi3.FMU3Slave, fmi3.FMU3Model
    names = {name for each in kinds for name in dir(each) if name[:4] in ("fmi2", "fmi3")}
    stubs = (f"__attribute__((weak)) int {name}(void) {{ return 0; }}\n" for name in names)
    (folder / "stubs.c").write_text("".join(stubs))
    flags = f"-shared -fPIC -pthread -DALONE={alone:d} -DEULER={euler:d} -o tank stubs.c"
    subprocess.run(["cc", *flags.split(), SOURCE, "-lm"], cwd=folder, check=True)
    platform = fmpy.platform if version == 2 else fmpy.platform_tuple
    with zipfile.ZipFile(folder / "tank.fmu", "w") as archive:
        archive.write(folder / "tank", f"binaries/{platform}/tank{fmpy.sharedLibraryExtension}")
        archive.writestr("modelDescription.xml", described(version, kind, alone, euler, fixed_step))
    return folder / "tank.fmu"


def described(version, kind, alone, euler, fixed_step):
    if version == 2:
        head = f'guid="{alone}" numberOfEventIndicators="1"'
        structure = '<Derivatives><Unknown index="6"/></Derivatives>'
        variables = [
            f'<ScalarVariable name="{name}" valueReference="{n}" {role}><{type_} {values}/>'
            "</ScalarVariable>"
            for n, (name, type_, role, values) in enumerate(VARIABLES)
        ]
    else:
        head, types = f'instantiationToken="{alone}"', {"Real": "Float64", "Integer": "Int32"}
        structure = '<ContinuousStateDerivative valueReference="5"/>'
        structure += '<EventIndicator valueReference="4"/>'
        variables = [
            f'<{types.get(type_, type_)} name="{name}" valueReference="{n}" {role} {values}/>'
            for n, (name, type_, role, values) in enumerate(VARIABLES)
        ]
        variables[1:3] = [
            f'<Float64 name="feed" valueReference="1" {INPUT} start="0 0"><Dimension start="2"/>'
            "</Float64>"
        ]
    step = f'<DefaultExperiment stepSize="{fixed_step}"/>' if fixed_step else ""
    return f"""
        <fmiModelDescription fmiVersion="{version}.0" modelName="Tank" {head}
            generationTool="{"OpenModelica" if euler else "A test"}">
          <{kind} modelIdentifier="tank" canBeInstantiatedOnlyOncePerProcess="{str(alone).lower()}"
            canHandleVariableCommunicationStepSize="{str(not fixed_step).lower()}"/>
          {step}
          <ModelVariables>{"".join(variables)}</ModelVariables>
          <ModelStructure>{structure}</ModelStructure>
        </fmiModelDescription>""".strip()

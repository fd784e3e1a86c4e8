/* A tank, in FMI 2 and 3, for co-simulation and model exchange. building.py has its variables.

   area * d level / dt = gain * valve + feed[0] + feed[1] + 0.5 * pump - leak * level */

#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

enum { VALVE, FEED, FEED_2, PUMP, LEVEL, RISE, AREA, LEAK, BURST, FULL, MODE, SPILLS, TIME, COUNT };

typedef void Log2(void *, const char *, int, const char *, const char *, ...);
typedef void Log3(void *, int, const char *, const char *);
typedef struct { double x[COUNT]; Log2 *log2; Log3 *log3; char name[64]; } Tank;
typedef struct { int is_unsettled, stops, nominals, values, has_a_time; double time; } Events;

static int instances;

/* OpenModelica's FMUs take such a key for each instance or, in later versions, once. */
pthread_key_t mmc_thread_data_key;

static double inflow(Tank *t)
{
    return (1 + t->x[MODE]) * t->x[VALVE] + t->x[FEED] + t->x[FEED_2] + 0.5 * t->x[PUMP];
}

static double rise(Tank *t) { return (inflow(t) - t->x[LEAK] * t->x[LEVEL]) / t->x[AREA]; }

static int fail(Tank *t, const char *what)
{
    if (t->log2) t->log2(0, t->name, 3, "logStatusError", "The tank %s.", what);
    else t->log3(0, 3, "logStatusError", what);
    return 3;
}

static int checked(Tank *t) { return t->x[LEVEL] > t->x[BURST] ? fail(t, "has burst") : 0; }

static Tank *made(const char *name, Log2 *log2, Log3 *log3)
{
    if (ALONE && instances++) return 0;
    if ((EULER || !mmc_thread_data_key) && pthread_key_create(&mmc_thread_data_key, 0)) return 0;
    Tank *t = calloc(1, sizeof *t);
    t->x[LEVEL] = t->x[AREA] = t->x[LEAK] = 1, t->x[BURST] = t->x[FULL] = 1e9;
    t->log2 = log2, t->log3 = log3;
    for (int i = 0; i < 63 && name[i]; i++) t->name[i] = name[i];
    return t;
}

static int step(Tank *t, double time, double span)
{
    double rest = inflow(t) / t->x[LEAK], decay = exp(-span * t->x[LEAK] / t->x[AREA]);
    if (fabs(time - t->x[TIME]) > 1e-6) return fail(t, "was stepped from another time");
    if (pthread_setspecific(mmc_thread_data_key, t)) return fail(t, "has lost its thread key");
    t->x[LEVEL] = EULER ? t->x[LEVEL] + span * rise(t) : rest + (t->x[LEVEL] - rest) * decay;
    t->x[TIME] = time + span;
    return checked(t);
}

/* In model exchange, a level of 3 is an event that empties the tank. */
static void spill(Tank *t) { if (t->x[LEVEL] >= 3) t->x[LEVEL] = 0, t->x[SPILLS]++; }

/* In FMI 3, feed is an array of two. */
#define ACCESS(version, Name, type, ...)                                                       \
    int fmi##version##Get##Name(Tank *t, unsigned *r, size_t n, type *v)                       \
    {                                                                                          \
        t->x[RISE] = rise(t);                                                                  \
        for (size_t i = 0; i < n; i++)                                                         \
            for (int k = 0; k <= (version == 3 && r[i] == FEED); k++) *v++ = t->x[r[i] + k];   \
        return 0;                                                                              \
    }                                                                                          \
    int fmi##version##Set##Name(Tank *t, unsigned *r, size_t n, type *v)                       \
    {                                                                                          \
        for (size_t i = 0; i < n; i++)                                                         \
            for (int k = 0; k <= (version == 3 && r[i] == FEED); k++) t->x[r[i] + k] = *v++;   \
        return t->x[AREA] > 0 ? 0 : fail(t, "has no area");                                    \
    }

ACCESS(2, Real, double)
ACCESS(2, Integer, int)
ACCESS(2, Boolean, int)
ACCESS(3, Float64, double)
ACCESS(3, Int32, int)
ACCESS(3, Boolean, bool)

#define BOTH(name, ...) int fmi2##name __VA_ARGS__ int fmi3##name __VA_ARGS__

BOTH(FreeInstance, (Tank *t) { instances--; free(t); return 0; })
BOTH(SetTime, (Tank *t, double time) { t->x[TIME] = time; return 0; })
BOTH(GetContinuousStates, (Tank *t, double *x) { *x = t->x[LEVEL]; return 0; })
BOTH(SetContinuousStates, (Tank *t, double *x) { t->x[LEVEL] = *x; return 0; })
BOTH(GetNominalsOfContinuousStates, (Tank *t, double *x) { *x = 1; return 0; })
BOTH(GetEventIndicators, (Tank *t, double *z) { *z = t->x[LEVEL] - 3; return 0; })

void *fmi2Instantiate(char *name, int kind, char *guid, char *place, Log2 **callbacks)
{
    return made(name, *callbacks, 0);
}
int fmi2SetupExperiment(Tank *t, int a, double b, double time) { t->x[TIME] = time; return 0; }
int fmi2DoStep(Tank *t, double time, double span)
{
    int status = step(t, time, span);
    return status ? status : t->x[LEVEL] > t->x[FULL] ? 2 : 0;
}
int fmi2GetBooleanStatus(Tank *t, int kind, int *stops) { *stops = 1; return 0; }
int fmi2GetDerivatives(Tank *t, double *x) { *x = rise(t); return checked(t); }
int fmi2NewDiscreteStates(Tank *t, Events *events) { spill(t); return 0; }
int fmi2CompletedIntegratorStep(Tank *t, int a, int *event, int *stops)
{
    *stops = t->x[LEVEL] > t->x[FULL];
    return 0;
}

void *fmi3InstantiateCoSimulation(char *name, char *token, char *place, bool a, bool b, bool c,
                                  bool d, void *e, size_t f, void *g, Log3 *log)
{
    return made(name, 0, log);
}
void *fmi3InstantiateModelExchange(char *name, char *token, char *place, bool a, bool b, void *c,
                                   Log3 *log)
{
    return made(name, 0, log);
}
int fmi3EnterInitializationMode(Tank *t, bool a, double b, double time)
{
    t->x[TIME] = time;
    return 0;
}
int fmi3DoStep(Tank *t, double time, double span, bool a, bool *event, bool *stops)
{
    int status = step(t, time, span);
    *stops = t->x[LEVEL] > t->x[FULL];
    return status;
}
int fmi3GetContinuousStateDerivatives(Tank *t, double *x) { *x = rise(t); return checked(t); }
int fmi3UpdateDiscreteStates(Tank *t) { spill(t); return 0; }
int fmi3CompletedIntegratorStep(Tank *t, bool a, bool *event, bool *stops)
{
    *stops = t->x[LEVEL] > t->x[FULL];
    return 0;
}

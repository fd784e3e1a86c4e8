/* Runs a policy as a sampled controller, for co-simulation in FMI 2.0.

   The text above this defines PERIOD, GUID, the table `variables`, and `run`, which reads the
   inputs among the values and writes the outputs. A value reference is an index into that table. */

#include <string.h>

#include "fmi2Functions.h"

/* All that fmi2GetFMUstate keeps. */
typedef struct {
    double values[VARIABLES];
    float state[STATE_SIZE + 1];
    double time, start, samples;
    int has_new_inputs;
} Moment;

typedef struct {
    Moment now, trial;
    fmi2CallbackFunctions callbacks;
    char name[256];
} Instance;

static fmi2Status fail(Instance *self, const char *message)
{
    if (self->callbacks.logger)
        self->callbacks.logger(self->callbacks.componentEnvironment, self->name, fmi2Error,
                               "logStatusError", "%s", message);
    return fmi2Error;
}

static int is_due(const Moment *now)
{
    return now->time >= now->start + (now->samples - 1e-6) * PERIOD;
}

static void sample(Moment *now)
{
    if (now->samples == 0)
        begin(now->values, now->state);
    now->values[STATUS] = run(now->values, now->state);
    now->samples += 1;
}

/* A host may read the outputs between setting the inputs and stepping. It then gets those of the
   sample that the step will take, so the loop has no delay in either order of calls. */
static const double *visible(Instance *self)
{
    if (!(self->now.has_new_inputs && is_due(&self->now)))
        return self->now.values;
    self->trial = self->now;
    sample(&self->trial);
    return self->trial.values;
}

#define ACCESSORS(Type, CODE)                                                                     \
    fmi2Status fmi2Get##Type(fmi2Component c, const fmi2ValueReference vr[], size_t count,        \
                             fmi2##Type value[])                                                  \
    {                                                                                             \
        const double *values = visible(c);                                                        \
        for (size_t i = 0; i < count; i++) {                                                      \
            if (vr[i] >= VARIABLES || variables[vr[i]].type != CODE)                              \
                return fail(c, "No " #Type " has that value reference.");                         \
            value[i] = (fmi2##Type)values[vr[i]];                                                 \
        }                                                                                         \
        return fmi2OK;                                                                            \
    }                                                                                             \
                                                                                                  \
    fmi2Status fmi2Set##Type(fmi2Component c, const fmi2ValueReference vr[], size_t count,        \
                             const fmi2##Type value[])                                            \
    {                                                                                             \
        Moment *now = &((Instance *)c)->now;                                                      \
        for (size_t i = 0; i < count; i++) {                                                      \
            if (vr[i] >= VARIABLES || variables[vr[i]].type != CODE || !variables[vr[i]].is_set)  \
                return fail(c, "No " #Type " input or parameter has that value reference.");      \
            now->values[vr[i]] = CODE == 'B' ? value[i] != 0 : (double)value[i];                  \
            now->has_new_inputs = 1;                                                              \
        }                                                                                         \
        return fmi2OK;                                                                            \
    }

ACCESSORS(Real, 'R')
ACCESSORS(Integer, 'I')
ACCESSORS(Boolean, 'B')

fmi2Status fmi2DoStep(fmi2Component c, fmi2Real time, fmi2Real step, fmi2Boolean is_final)
{
    Moment *now = &((Instance *)c)->now;
    if (step > PERIOD * (1 + 1e-6))
        return fail(c, "The step is longer than the sampling period, so a sample would be lost.");
    now->time = time;
    if (step > 0 && is_due(now))
        sample(now);
    now->time = time + step;
    now->has_new_inputs = now->has_new_inputs && step <= 0;
    return fmi2OK;
}

fmi2Status fmi2Reset(fmi2Component c)
{
    Moment *now = &((Instance *)c)->now;
    memset(now, 0, sizeof *now);
    for (size_t i = 0; i < VARIABLES; i++)
        now->values[i] = variables[i].start;
    now->has_new_inputs = 1;
    return fmi2OK;
}

fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                              const fmi2CallbackFunctions *callbacks, fmi2Boolean is_visible,
                              fmi2Boolean logs)
{
    if (type != fmi2CoSimulation || !name || !guid || strcmp(guid, GUID) || !callbacks)
        return NULL;
    Instance *self = calloc(1, sizeof *self);
    if (self) {
        memcpy(&self->callbacks, callbacks, sizeof *callbacks);
        strncpy(self->name, name, sizeof self->name - 1);
        fmi2Reset(self);
    }
    return self;
}

fmi2Status fmi2SetupExperiment(fmi2Component c, fmi2Boolean has_tolerance, fmi2Real tolerance,
                               fmi2Real start, fmi2Boolean has_stop, fmi2Real stop)
{
    Moment *now = &((Instance *)c)->now;
    now->time = now->start = start;
    return fmi2OK;
}

fmi2Status fmi2GetFMUstate(fmi2Component c, fmi2FMUstate *kept)
{
    if (!*kept && !(*kept = malloc(sizeof(Moment))))
        return fail(c, "There is no memory for the state.");
    *(Moment *)*kept = ((Instance *)c)->now;
    return fmi2OK;
}

fmi2Status fmi2SetFMUstate(fmi2Component c, fmi2FMUstate kept)
{
    ((Instance *)c)->now = *(Moment *)kept;
    return fmi2OK;
}

fmi2Status fmi2FreeFMUstate(fmi2Component c, fmi2FMUstate *kept)
{
    free(*kept);
    *kept = NULL;
    return fmi2OK;
}

void fmi2FreeInstance(fmi2Component c) { free(c); }
const char *fmi2GetTypesPlatform(void) { return fmi2TypesPlatform; }
const char *fmi2GetVersion(void) { return fmi2Version; }
fmi2Status fmi2EnterInitializationMode(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2ExitInitializationMode(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2Terminate(fmi2Component c) { return fmi2OK; }

fmi2Status fmi2SetDebugLogging(fmi2Component c, fmi2Boolean logs, size_t count,
                               const fmi2String categories[])
{
    return fmi2OK;
}

/* FMI asks for every function, even those that the description says it doesn't support. */
#define UNSUPPORTED(name, is_asked, ...)                                                          \
    fmi2Status fmi2##name(fmi2Component c, __VA_ARGS__)                                           \
    {                                                                                             \
        return is_asked ? fail(c, "fmi2" #name " isn't supported.") : fmi2OK;                     \
    }

UNSUPPORTED(GetString, n, const fmi2ValueReference vr[], size_t n, fmi2String value[])
UNSUPPORTED(SetString, n, const fmi2ValueReference vr[], size_t n, const fmi2String value[])
UNSUPPORTED(SerializedFMUstateSize, 1, fmi2FMUstate kept, size_t *size)
UNSUPPORTED(SerializeFMUstate, 1, fmi2FMUstate kept, fmi2Byte bytes[], size_t size)
UNSUPPORTED(DeSerializeFMUstate, 1, const fmi2Byte bytes[], size_t size, fmi2FMUstate *kept)
UNSUPPORTED(GetDirectionalDerivative, 1, const fmi2ValueReference of[], size_t m,
            const fmi2ValueReference by[], size_t n, const fmi2Real seed[], fmi2Real result[])
UNSUPPORTED(SetRealInputDerivatives, n, const fmi2ValueReference vr[], size_t n,
            const fmi2Integer order[], const fmi2Real value[])
UNSUPPORTED(GetRealOutputDerivatives, n, const fmi2ValueReference vr[], size_t n,
            const fmi2Integer order[], fmi2Real value[])
UNSUPPORTED(GetStatus, 1, const fmi2StatusKind kind, fmi2Status *value)
UNSUPPORTED(GetRealStatus, 1, const fmi2StatusKind kind, fmi2Real *value)
UNSUPPORTED(GetIntegerStatus, 1, const fmi2StatusKind kind, fmi2Integer *value)
UNSUPPORTED(GetBooleanStatus, 1, const fmi2StatusKind kind, fmi2Boolean *value)
UNSUPPORTED(GetStringStatus, 1, const fmi2StatusKind kind, fmi2String *value)

fmi2Status fmi2CancelStep(fmi2Component c) { return fail(c, "No step runs asynchronously."); }

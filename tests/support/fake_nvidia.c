/* Stands in for libnvidia-ml.so.1 and libcuda.so.1, so that the real nvidia-ml-py calls run without a GPU.
 * GPU 0 offers everything. GPU 1 is an old consumer card. GPU 2 has fallen off the bus.
 * With -DOLD_DRIVER the newer functions are missing and the older ones are there.
 * fake_gpu_node.c stands in for a node of eight like cards. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, LOST = 15, WRONG_VERSION = 25 };
typedef unsigned long long u64;
typedef const int *gpu;
static const int gpus[] = {0, 1, 2};
static const char *const addresses[] = {"0000:17:00.0", "0000:65:00.0", "0000:ca:00.0"};

#define ANY_CARD if (*g == 2) return LOST
#define NEW_CARD ANY_CARD; if (*g == 1) return NOT_SUPPORTED

int nvmlInitWithFlags(unsigned flags) { return OK; }
const char *nvmlErrorString(int code) { return "error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, gpu *g) { if (i > 2) return INVALID; *g = &gpus[i]; return OK; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, gpu *g) {
    for (int i = 0; i < 3; i++) if (!strcmp(address, addresses[i])) { *g = &gpus[i]; return OK; }
    return NOT_FOUND;
}
int nvmlDeviceGetIndex(gpu g, unsigned *index) { *index = *g; return OK; }
int nvmlDeviceGetName(gpu g, char *name, unsigned n) { ANY_CARD; snprintf(name, n, "Test GPU %d", *g); return OK; }
int nvmlDeviceGetUUID(gpu g, char *uuid, unsigned n) { ANY_CARD; snprintf(uuid, n, "GPU-test-%d", *g); return OK; }
int nvmlDeviceGetEnforcedPowerLimit(gpu g, unsigned *mw) { NEW_CARD; *mw = 250000; return OK; }
int nvmlDeviceGetPowerManagementDefaultLimit(gpu g, unsigned *mw) { NEW_CARD; *mw = 300000; return OK; }
int nvmlDeviceGetNvLinkState(gpu g, unsigned link, unsigned *is_up) { ANY_CARD; return NOT_SUPPORTED; }
int nvmlDeviceGetPowerUsage(gpu g, unsigned *mw) { NEW_CARD; *mw = 43500; return OK; }
int nvmlDeviceGetClockInfo(gpu g, unsigned kind, unsigned *mhz) { ANY_CARD; *mhz = kind == 1 ? 1380 : 877; return OK; }
int nvmlDeviceGetMaxClockInfo(gpu g, unsigned kind, unsigned *mhz) { NEW_CARD; *mhz = kind == 1 ? 1530 : 877; return OK; }
int nvmlDeviceGetUtilizationRates(gpu g, unsigned *rates) { ANY_CARD; rates[0] = *g ? 0 : 97; rates[1] = 12; return OK; }
int nvmlDeviceGetTotalEnergyConsumption(gpu g, u64 *mj) {
    static u64 total = 5000000000ULL;
    NEW_CARD;
    *mj = total += 1500;
    return OK;
}

#ifdef OLD_DRIVER
int nvmlDeviceGetMemoryInfo(gpu g, u64 *memory) { ANY_CARD; memory[0] = 16ULL << 30; memory[2] = 6ULL << 30; return OK; }
int nvmlDeviceGetTemperature(gpu g, unsigned sensor, unsigned *celsius) { ANY_CARD; *celsius = 61; return OK; }
int nvmlDeviceGetCurrentClocksThrottleReasons(gpu g, u64 *reasons) { NEW_CARD; *reasons = 0x20; return OK; }
#else
struct memory { unsigned version; u64 total, reserved, free, used; };
int nvmlDeviceGetMemoryInfo_v2(gpu g, struct memory *m) {
    ANY_CARD;
    if (m->version != 0x02000028) return WRONG_VERSION;
    m->total = 16ULL << 30;
    m->used = 5ULL << 30;
    return OK;
}
int nvmlDeviceGetTemperatureV(gpu g, int *request) { ANY_CARD; request[2] = 61; return OK; }
int nvmlDeviceGetCurrentClocksEventReasons(gpu g, u64 *reasons) { NEW_CARD; *reasons = 0x20; return OK; }

struct field { unsigned id, scope; long long time, latency; unsigned type, status; union { unsigned u32; u64 u64; } value; };
int nvmlDeviceGetFieldValues(gpu g, int count, struct field *fields) {
    ANY_CARD;
    for (struct field *f = fields; f < fields + count; f++) {
        int nvlink = f->id == 138 || f->id == 139;
        f->status = nvlink && (*g == 1 || f->scope != ~0u) ? NOT_SUPPORTED : OK;
        f->type = nvlink ? 3 : 1;
        f->value.u64 = nvlink ? f->id : ~0ULL;
        if (!nvlink) f->value.u32 = f->id * 1000;
    }
    return OK;
}

struct metric { unsigned id, status; double value; const char *names[3]; };
struct metrics { unsigned version, count; const int *first, *second; struct metric metrics[]; };
int nvmlGpmSampleAlloc(int **sample) { *sample = calloc(1, sizeof(int)); return OK; }
int nvmlGpmSampleGet(gpu g, int *sample) { static int taken; NEW_CARD; *sample = ++taken; return OK; }
int nvmlGpmMetricsGet(struct metrics *request) {
    if (request->version != 1 || !*request->first || *request->second != *request->first + 1) return INVALID;
    for (struct metric *m = request->metrics; m < request->metrics + request->count; m++) {
        m->status = m->id == 5 ? NOT_SUPPORTED : OK;
        m->value = 10.5 * m->id;
    }
    return OK;
}
#endif

/* CUDA counts the other way round. */
int cuInit(unsigned flags) { return OK; }
int cuDeviceGet(int *device, int ordinal) { *device = 2 - ordinal; return ordinal > 2; }
int cuDeviceGetPCIBusId(char *address, int n, int device) { snprintf(address, n, "%s", addresses[device]); return OK; }

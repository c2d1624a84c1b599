/* Stands in for libnvidia-ml.so.1 on a node of eight like cards. Variables say what kind of node it is:
 *   NODE_NVLINK  switch (the default), ring, pairs, none, or 5 for a switch with the fields of NVLink 5
 *   NODE_OPEN    the digits of the cards that the process may open
 *   NODE_SLICES  the digits of the places on card 0 that hold a MIG slice. Slice N is GPU instance N + 1
 *   NODE_NO_GPM  if set, the cards have no performance metrics */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6 };
typedef unsigned long long u64;
typedef const struct device { int card, slice; } *gpu;
static const struct device cards[] = {{0, -1}, {1, -1}, {2, -1}, {3, -1}, {4, -1}, {5, -1}, {6, -1}, {7, -1}};
static const struct device slices[] = {{0, 0}, {0, 1}, {0, 2}};

static const char *setting(const char *name, const char *usual) { return getenv(name) ? getenv(name) : usual; }
static int nvlink_is(const char *kind) { return !strcmp(setting("NODE_NVLINK", "switch"), kind); }
static int is_split(gpu g) { return g->card == 0 && getenv("NODE_SLICES"); }

int nvmlInitWithFlags(unsigned flags) { return OK; }
const char *nvmlErrorString(int code) { return "error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 8; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, gpu *g) {
    if (i > 7) return INVALID;
    *g = &cards[i];
    return strchr(setting("NODE_OPEN", "01234567"), '0' + i) ? OK : NO_PERMISSION;
}
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, gpu *g) {
    unsigned i;
    return sscanf(address, "0000:%1u0:00.0", &i) == 1 ? nvmlDeviceGetHandleByIndex_v2(i, g) : NOT_FOUND;
}
int nvmlDeviceGetIndex(gpu g, unsigned *index) { *index = g->card; return OK; }
int nvmlDeviceGetName(gpu g, char *name, unsigned n) {
    snprintf(name, n, g->slice < 0 ? "Test GPU" : "Test GPU MIG 1g.10gb");
    return OK;
}
int nvmlDeviceGetUUID(gpu g, char *uuid, unsigned n) {
    if (g->slice < 0) snprintf(uuid, n, "GPU-a%d-card", g->card);
    else snprintf(uuid, n, "MIG-b%d-slice", g->slice);
    return OK;
}
int nvmlDeviceGetEnforcedPowerLimit(gpu g, unsigned *mw) { *mw = 500000; return OK; }
int nvmlDeviceGetPowerManagementDefaultLimit(gpu g, unsigned *mw) { *mw = 700000; return OK; }
int nvmlDeviceGetPowerUsage(gpu g, unsigned *mw) { *mw = 400000; return OK; }
int nvmlDeviceGetUtilizationRates(gpu g, unsigned *rates) { rates[0] = 99; return is_split(g) ? NOT_SUPPORTED : OK; }

struct memory { unsigned version; u64 total, reserved, free, used; };
int nvmlDeviceGetMemoryInfo_v2(gpu g, struct memory *m) {
    if (is_split(g) && g->slice < 0) return NO_PERMISSION;
    m->total = (g->slice < 0 ? 80ULL : 10ULL) << 30;
    m->used = (g->slice < 0 ? 60ULL : g->slice + 1ULL) << 30;
    return OK;
}

int nvmlDeviceGetMigMode(gpu g, unsigned *current, unsigned *pending) { *current = *pending = is_split(g); return OK; }
int nvmlDeviceGetMaxMigDeviceCount(gpu g, unsigned *count) { *count = is_split(g) ? 7 : 0; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(gpu g, unsigned place, gpu *slice) {
    if (!strchr(getenv("NODE_SLICES"), '0' + place)) return NOT_FOUND;
    *slice = &slices[place];
    return OK;
}
int nvmlDeviceGetGpuInstanceId(gpu g, unsigned *id) { *id = g->slice + 1; return g->slice < 0 ? NOT_SUPPORTED : OK; }
int nvmlDeviceGetComputeInstanceId(gpu g, unsigned *id) { *id = 0; return g->slice < 0 ? NOT_SUPPORTED : OK; }

/* A card has four links, of which link 0 is down. */
int nvmlDeviceGetNvLinkState(gpu g, unsigned link, unsigned *is_up) {
    if (nvlink_is("none")) return NOT_SUPPORTED;
    *is_up = link > 0;
    return link < 4 ? OK : INVALID;
}
int nvmlDeviceGetP2PStatus(gpu a, gpu b, int capability, unsigned *status) {
    int apart = abs(a->card - b->card);
    int joined = nvlink_is("pairs") ? a->card / 2 == b->card / 2 : !nvlink_is("ring") || apart == 1 || apart == 7;
    *status = joined ? 0 : 5;
    return capability == 2 ? OK : INVALID;
}

/* The 32-bit PCIe counters gain 3 GB (sent) and 1 GB (received) each time that they are read. */
struct field { unsigned id, scope; long long time, latency; unsigned type, status; union { unsigned u32; u64 u64; } value; };
int nvmlDeviceGetFieldValues(gpu g, int count, struct field *fields) {
    static unsigned sent, received;
    for (struct field *f = fields; f < fields + count; f++) {
        int of_all_links = (f->id == 138 || f->id == 139) && f->scope == ~0u && !nvlink_is("5") && !nvlink_is("none");
        int of_one_link = (f->id == 202 || f->id == 204) && f->scope > 0 && f->scope < 4 && nvlink_is("5");
        int of_pcie = f->id == 197 || f->id == 198;
        f->status = of_all_links || of_one_link || of_pcie ? OK : NOT_SUPPORTED;
        f->type = of_pcie ? 1 : 3;
        f->value.u64 = f->id;
        if (f->id == 197) f->value.u32 = sent += 3000000000u;
        if (f->id == 198) f->value.u32 = received += 1000000000u;
    }
    return OK;
}

/* A sample holds its GPU instance, or 0 for a whole card. A metric is its id, plus ten times that number. */
struct metric { unsigned id, status; double value; const char *names[3]; };
struct metrics { unsigned version, count; const int *first, *second; struct metric metrics[]; };
int nvmlGpmSampleAlloc(int **sample) { *sample = calloc(1, sizeof(int)); return OK; }
int nvmlGpmSampleGet(gpu g, int *sample) { *sample = 0; return getenv("NODE_NO_GPM") ? NOT_SUPPORTED : OK; }
int nvmlGpmMigSampleGet(gpu g, unsigned instance, int *sample) {
    *sample = instance;
    return getenv("NODE_NO_GPM") ? NOT_SUPPORTED : g->slice < 0 ? OK : INVALID;
}
int nvmlGpmMetricsGet(struct metrics *request) {
    for (struct metric *m = request->metrics; m < request->metrics + request->count; m++) {
        m->status = OK;
        m->value = m->id + 10 * *request->second;
    }
    return OK;
}

/* The driver, which counts how often the primary context is retained. */

int contexts_retained;
static int is_initialized;

int cuInit(unsigned flags) { is_initialized = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &contexts_retained;
    contexts_retained += is_initialized && device == 0;
    return 0;
}

/* A net plugin that claims one device and does nothing. -DTABLE gives the name of its table, and so its ABI version. */

static int succeed(void) { return 0; }

static int count_devices(int *count) {
    *count = 1;
    return 0;
}

/* All zeros describe a device with no offload. This is the size of the properties in ABI version 8. */
static int describe_device(int device, void *properties) {
    (void)device;
    __builtin_memset(properties, 0, 64);
    return 0;
}

/* Every ABI version starts with these four members. */
const struct {
    const char *name;
    int (*init)(void);
    int (*devices)(int *);
    int (*get_properties)(int, void *);
    int (*others[24])(void);
} TABLE = {"Acme", succeed, count_devices, describe_device, {[0 ... 23] = succeed}};

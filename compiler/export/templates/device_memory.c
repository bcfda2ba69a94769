/* A real program would link to the driver. This one builds without it, and borrows the copy that
 * the library has opened. */
static void *from_driver(const char *symbol) {
    const char *files[] = {@drivers@};
    for (size_t k = 0; k < sizeof files / sizeof *files; k++) {
        void *driver = dlopen(files[k], RTLD_NOW | RTLD_NOLOAD);
        if (driver) return dlsym(driver, symbol);
    }
    exit(EXIT_FAILURE);
}

static void *allocate(size_t bytes) {
    int (*get)(void **, size_t), (*fill)(void *, unsigned char, size_t, void *);
    *(void **)&get = from_driver("@allocate@");
    *(void **)&fill = from_driver("@fill@");
    void *memory;
    if (get(&memory, bytes) == 0 && fill(memory, 0, bytes, NULL) == 0) return memory;
    fprintf(stderr, "out of device memory\n");
    exit(EXIT_FAILURE);
}

static void release(void *memory) {
    int (*give_back)(void *);
    *(void **)&give_back = from_driver("@release@");
    if (memory) give_back(memory);
}

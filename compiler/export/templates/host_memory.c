static void *allocate(size_t bytes) {
    void *memory = calloc(bytes, 1);
    if (memory) return memory;
    fprintf(stderr, "out of memory\n");
    exit(EXIT_FAILURE);
}

static void release(void *memory) { free(memory); }

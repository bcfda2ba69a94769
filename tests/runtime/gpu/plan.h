/* The host plan of the tests' own kernels. */
int opc_plan(const opc_array *arrays, __INTPTR_TYPE__ *shapes, __INT64_TYPE__ *workspace) {
    shapes[0] = arrays[0].shape[0];
    *workspace = 0;
    return 0;
}

int opc_run(opc_runtime *runtime, const opc_array *arrays, char *workspace) {
    struct {
        char *x, *y;
        int *fault, n;
        char padding[PADDING];
    } args = {arrays[0].data, arrays[1].data, runtime->device_fault, (int)arrays[0].shape[0], {0}};
    (void)workspace;
    return runtime->launch_grid(runtime, 0, &args, sizeof args, BLOCKS, THREADS);
}

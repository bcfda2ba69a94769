/* In front of the simulator, a driver on a machine with no GPU. */
int hipInit(unsigned flags) { return 100; }
int cuInit(unsigned flags) { return 100; }
const char *hipGetErrorString(int status) { return "no device"; }
int cuGetErrorString(int status, const char **text) { return *text = "no device", 0; }

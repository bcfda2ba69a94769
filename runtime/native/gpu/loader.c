/* Finds a vendor's library. NVIDIA's is on the loader's path, but ROCm may be in many places. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dirent.h>
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

enum { PATH_BYTES = 4096 };

typedef struct {
    const char *const *names;
    void *library;
    char *problem;
    size_t bytes;
} Search;

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

/* The first failure is the one to report: it is that of the likeliest file. */
static void try_file(Search *search, const char *file) {
    if (search->library || (search->library = dlopen(file, RTLD_NOW | RTLD_LOCAL))) return;
    const char *reason = dlerror();
    if (!*search->problem) snprintf(search->problem, search->bytes, "%s", reason ? reason : file);
}

static void try_folder(Search *search, const char *folder, const char *within) {
    for (const char *const *name = search->names; *name; name++) {
        char path[PATH_BYTES];
        int length = snprintf(path, sizeof path, "%s/%s/%s", folder, within, *name);
        if (length < PATH_BYTES && access(path, F_OK) == 0) try_file(search, path);
    }
}

/* Tries each of a folder's subfolders whose name starts with `stem`, the highest version first. */
static void try_versions(Search *search, const char *folder, const char *stem, const char *within) {
    struct dirent **entries;
    int count = search->library ? -1 : scandir(folder, &entries, NULL, versionsort);
    if (count < 0) return;
    while (count--) {
        char path[PATH_BYTES];
        const char *name = entries[count]->d_name;
        int length = snprintf(path, sizeof path, "%s/%s", folder, name);
        if (length < PATH_BYTES && starts_with(name, stem)) try_folder(search, path, within);
        free(entries[count]);
    }
    free(entries);
}

static void try_rocm(Search *search, const char *root) {
    try_folder(search, root, "lib");
    try_versions(search, root, "core-", "lib");
}

/* Where pip puts ROCm, for a program that has no Python to ask. */
static void try_environment(Search *search, const char *root) {
    char folder[PATH_BYTES];
    if (root && *root && snprintf(folder, sizeof folder, "%s/lib", root) < PATH_BYTES) {
        try_versions(search, folder, "python3", "site-packages/_rocm_sdk_core/lib");
    }
}

static void try_loaders_path(Search *search) {
    for (const char *const *name = search->names; *name; name++) try_file(search, *name);
}

static void find_hip(Search *search, const char *const *bundled) {
    /* A package may have given its copy another name. */
    const char *loaded = opc_other_hip(NULL), *root = secure_getenv("ROCM_PATH");
    if (loaded) try_file(search, loaded);
    if (root && *root) try_rocm(search, root);
    for (; bundled && *bundled; bundled++) try_file(search, *bundled);
    if (!root || !*root) try_rocm(search, "/opt/rocm");
    try_loaders_path(search);
    try_environment(search, secure_getenv("VIRTUAL_ENV"));
    try_environment(search, secure_getenv("CONDA_PREFIX"));
}

void *opc_open_library(opc_vendor vendor, const char *const *names, const char *const *bundled,
                       char *problem, size_t bytes) {
    Search search = {names, NULL, problem, bytes};
    *problem = 0;
    /* One that the process has already comes first: two runtimes cannot share streams. */
    for (const char *const *name = names; !search.library && *name; name++) {
        search.library = dlopen(*name, RTLD_NOW | RTLD_NOLOAD);
    }
    if (vendor == OPC_VENDOR_HIP && !strchr(*names, '/')) find_hip(&search, bundled);
    else try_loaders_path(&search);
    return search.library;
}

typedef struct {
    const struct link_map *own;
    const char *found;
} Scan;

static int visit(struct dl_phdr_info *object, size_t bytes, void *state) {
    Scan *scan = state;
    const char *slash = strrchr(object->dlpi_name, '/');
    (void)bytes;
    if (!slash || !starts_with(slash + 1, "libamdhip64")) return 0;
    if (!scan->own || scan->own->l_addr != object->dlpi_addr) scan->found = object->dlpi_name;
    return scan->found != NULL;
}

const char *opc_other_hip(void *library) {
    Scan scan = {NULL, NULL};
    if (library) dlinfo(library, RTLD_DI_LINKMAP, &scan.own);
    dl_iterate_phdr(visit, &scan);
    return scan.found;
}

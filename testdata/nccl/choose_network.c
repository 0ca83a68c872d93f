/* Has the real NCCL choose a network without a GPU.
 *
 * The functions that choose are not exported, so the arguments are their offsets in the library, in hex. Each is called
 * on a blank communicator. The exit code is 0 if the last one succeeds, and NCCL's log names the network. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Larger than `struct ncclComm` in any release. */
static _Alignas(4096) char communicator[64 << 20];

int main(int count, char **offsets) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    struct link_map *map;
    if (library == NULL || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) {
        fprintf(stderr, "%s\n", dlerror());
        return 2;
    }
    int result = 0;
    for (int at = 1; at < count; at++) {
        int (*step)(void *) = (int (*)(void *))(map->l_addr + strtoul(offsets[at], NULL, 16));
        result = step(communicator);
    }
    fflush(NULL);
    /* NCCL's destructors expect a real communicator. */
    _exit(result == 0 ? 0 : 1);
}

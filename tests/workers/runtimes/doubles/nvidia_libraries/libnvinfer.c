/* Enough of TensorRT 10 for the provider to ask for a network. That ends the process. */

#include <stdio.h>
#include <stdlib.h>

#define CREATE_NETWORK 8 /* its place among the builder's virtual functions */
#define STRONGLY_TYPED (1 << 1)

static long nothing(void) { return 0; }

static void create_network(void *builder, unsigned flags) {
    printf("%s typed\n", flags & STRONGLY_TYPED ? "strongly" : "weakly");
    fflush(stdout);
    _Exit(1);
}

/* Each interface is an object whose second word points to the one with the virtual functions. */
static void *empty_table[64] = {[0 ... 63] = nothing};
static void *builder_table[64] = {[0 ... 63] = nothing, [CREATE_NETWORK] = create_network};
static void *empty[2] = {empty_table, empty}, *builder[2] = {builder_table, builder};

void *getPluginRegistry(void) { return empty; }
void *createInferRuntime_INTERNAL(void) { return empty; }
void *createInferBuilder_INTERNAL(void) { return builder; }

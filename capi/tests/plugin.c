// Loads and unloads the library again and again, beside a thread and forks that outlast each load.
// Each round counts 3.
#define _POSIX_C_SOURCE 200809L
#undef NDEBUG
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <shmstat.h>

#define CALL(function) ((__typeof__(&function))dlsym(library, #function))

static void *library;
static shmstat_series *series;
static pthread_barrier_t step;

static void *count_and_linger(void *unused) {
    CALL(shmstat_inc)(series, 0);
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    return unused;
}

static void in_child(bool counts) {
    int status;
    if (fork() == 0) {
        if (counts) CALL(shmstat_inc)(series, 0);
        exit(0);
    }
    assert(wait(&status) > 0 && status == 0);
}

int main(int argc, char **argv) {
    const shmstat_field field = {.name = "calls"};
    const shmstat_definition definition = {.name = "plugin", .fields = &field, .field_count = 1};
    assert(argc == 3);
    pthread_barrier_init(&step, NULL, 2);
    for (int round = 0; round < 20; round++) {
        shmstat_segment *segment;
        shmstat_kind *kind;
        pthread_t thread;
        assert((library = dlopen(argv[1], RTLD_NOW)));
        assert(!CALL(shmstat_open)(argv[2], SHMSTAT_OPEN_OR_CREATE, NULL, 0, &segment));
        assert(!CALL(shmstat_register)(segment, &definition, &kind));
        assert(!CALL(shmstat_series_new)(kind, NULL, 0, &series));
        CALL(shmstat_inc)(series, 0);
        pthread_create(&thread, NULL, count_and_linger, NULL);
        pthread_barrier_wait(&step);
        in_child(true);
        CALL(shmstat_close)(segment);
        CALL(shmstat_kind_free)(kind);
        CALL(shmstat_series_free)(series);
        assert(!dlclose(library));
        in_child(false);
        pthread_barrier_wait(&step);
        pthread_join(thread, NULL);
    }
    return 0;
}

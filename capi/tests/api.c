// Uses every function, as C99 and as C++. It prints the page, and test_c.py checks the rest of what it records.
#define _POSIX_C_SOURCE 200809L
#undef NDEBUG
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <shmstat.h>

#define OK(call) ((call) == SHMSTAT_OK ? (void)0 : (fprintf(stderr, "%s\n", shmstat_error()), abort()))
#define FAILS(call, status, words) assert((call) == (status) && strstr(shmstat_error(), (words)))

enum { COUNT, COST, LEVEL, SIZES, SPREAD, LEAST, MOST, FIELDS };

static shmstat_segment *segment;
static shmstat_field fields[FIELDS];
static shmstat_definition definition;

static void describe(void) {
    static const char *names[] = {"count", "cost", "level", "sizes", "spread", "least", "most"};
    static const uint32_t types[] = {SHMSTAT_COUNTER,     SHMSTAT_COUNTER, SHMSTAT_GAUGE,  SHMSTAT_HISTOGRAM,
                                     SHMSTAT_EXPONENTIAL, SHMSTAT_MINIMUM, SHMSTAT_MAXIMUM};
    static const char *labels[] = {"queue"};
    static const double bounds[] = {1, 10};
    for (int at = 0; at < FIELDS; at++) {
        fields[at].name = names[at];
        fields[at].type = types[at];
    }
    fields[COST].is_float = fields[MOST].is_float = true;
    fields[COST].exported_name = "price";
    fields[LEVEL].combine = SHMSTAT_MAX;
    fields[LEVEL].outlives = true;
    fields[SIZES].bounds = bounds;
    fields[SIZES].bound_count = 2;
    fields[SIZES].unit = "bytes";
    fields[SPREAD].precision = -1;
    definition.name = "jobs";
    definition.labels = labels;
    definition.label_count = 1;
    definition.fields = fields;
    definition.field_count = FIELDS;
    definition.series_limit = 50;
}

static void mistakes(const char *path) {
    const shmstat_option unknown = {99, 0}, huge = {SHMSTAT_SLOTS, 1ULL << 40};
    shmstat_segment *other = segment;
    shmstat_kind *kind;
    shmstat_series *series;
    shmstat_wait_event *event;

    FAILS(shmstat_open(path, SHMSTAT_CREATE, NULL, 0, &other), SHMSTAT_EXISTS, "exists already");
    assert(other == NULL);
    FAILS(shmstat_open("/nowhere/x", SHMSTAT_OPEN, NULL, 0, &other), SHMSTAT_NOT_FOUND, "/nowhere/x");
    FAILS(shmstat_open(NULL, SHMSTAT_OPEN, NULL, 0, &other), SHMSTAT_INVALID, "name is null");
    FAILS(shmstat_open(path, 77, NULL, 0, &other), SHMSTAT_INVALID, "77 is no way");
    FAILS(shmstat_open(path, SHMSTAT_OPEN, &unknown, 1, &other), SHMSTAT_INVALID, "no option 99");
    FAILS(shmstat_open(path, SHMSTAT_OPEN, &huge, 1, &other), SHMSTAT_INVALID, "too large");
    FAILS(shmstat_open(path, SHMSTAT_OPEN, NULL, 0, NULL), SHMSTAT_INVALID, "result is null");
    FAILS(shmstat_register(NULL, &definition, &kind), SHMSTAT_INVALID, "segment is null");
    FAILS(shmstat_wait_event_new(segment, "query", NULL, &event), SHMSTAT_INVALID, "class:event");
    FAILS(shmstat_set_role(segment, "\xff"), SHMSTAT_INVALID, "not UTF-8");

    OK(shmstat_register(segment, &definition, &kind));
    FAILS(shmstat_series_new(kind, NULL, 0, &series), SHMSTAT_INVALID, "1 label values, not 0");
    shmstat_kind_free(kind);
    definition.name = "others";
    FAILS(shmstat_register(segment, &definition, &kind), SHMSTAT_COLLISION, "price");
    fields[SIZES].type = SHMSTAT_COUNTER;
    FAILS(shmstat_register(segment, &definition, &kind), SHMSTAT_INVALID, "no `bounds`");
    describe();
}

static void null_handles(void) {
    shmstat_guard guard;
    shmstat_inc(NULL, 0);
    shmstat_update(NULL, NULL, 0, NULL, 0);
    shmstat_set_state(NULL, shmstat_task_new(NULL));
    shmstat_activity(NULL, NULL, "x", 1, &guard);
    shmstat_end(&guard);
    shmstat_wait(NULL, NULL, &guard);
    shmstat_end(&guard);
    shmstat_end(NULL);
    shmstat_page_free(NULL);
    shmstat_close(NULL);
}

static void count(void) {
    const shmstat_text mail[] = {SHMSTAT_TEXT("mail")}, broken[] = {{"a\xff\"bc", 4}};
    const shmstat_change changes[] = {{COUNT, SHMSTAT_ADD, (1LL << 60) + 1, 0}, {SIZES, SHMSTAT_OBSERVE, 0, 0.5}};
    const shmstat_change refused[] = {
        {FIELDS, SHMSTAT_ADD, 1, 0}, {COUNT, 9, 1, 0}, {COST, SHMSTAT_ADD, 1, 1}, {COUNT, SHMSTAT_ADD, -1, 0}};
    shmstat_kind *kind;
    shmstat_series *series;

    OK(shmstat_register(segment, &definition, &kind));
    OK(shmstat_series_new(kind, mail, 1, &series));
    shmstat_update(kind, broken, 1, changes, 2);
    shmstat_kind_free(kind);
    shmstat_inc(series, COUNT);
    shmstat_add(series, COUNT, 4e9);
    shmstat_add(series, COST, 0.25);
    shmstat_add(series, COST, 2);
    shmstat_set(series, LEVEL, -3);
    shmstat_observe(series, SIZES, 5);
    shmstat_observe(series, SPREAD, 5);
    shmstat_observe(series, LEAST, -7);
    shmstat_observe(series, MOST, 1.5);
    shmstat_series_update(series, refused, 4);
    shmstat_add(series, COUNT, 0.5);
    shmstat_add(series, COST, NAN);
    shmstat_series_free(series);
}

// In a child that ends inside all of it, so that its departure shows it.
static void show_state(bool in_task) {
    int status;
    const pid_t child = fork();
    if (child == 0) {
        shmstat_task *task = in_task ? shmstat_task_new(segment) : NULL;
        shmstat_state *busy;
        shmstat_wait_event *query;
        shmstat_guard outer, inner, wait;
        OK(shmstat_set_role(segment, "worker"));
        OK(shmstat_state_new(segment, "busy", false, &busy));
        OK(shmstat_wait_event_new(segment, "db:query", "A query.", &query));
        shmstat_set_state(busy, task);
        shmstat_activity(segment, task, "GET /7?rest", 6, &outer);
        shmstat_set_route(segment, task, "/{id}", 5);
        shmstat_activity(segment, task, "inner", 5, &inner);
        shmstat_wait(query, task, &wait);
        shmstat_end(&wait);
        shmstat_end(&inner);
        shmstat_end(&inner);
        shmstat_wait(query, task, &wait);
        shmstat_set_attribute(segment, task, "client", "::1", 3);
        shmstat_set_attribute(segment, task, "gone", "x", 1);
        shmstat_set_attribute(segment, task, "gone", NULL, 0);
        shmstat_state_free(busy);
        shmstat_wait_event_free(query);
        shmstat_task_free(task);
        if (in_task) shmstat_mark_orderly_exit(segment);
        _exit(3);
    }
    waitpid(child, &status, 0);
    shmstat_record_exit(segment, child, status);
}

int main(int argc, char **argv) {
    const shmstat_option options[] = {{SHMSTAT_MAX_SIZE, 8 << 20}, {SHMSTAT_SLOTS, 100}, {SHMSTAT_MODE, 0640}};
    shmstat_page *page;
    assert(argc == 3);

    OK(shmstat_open(argv[2], SHMSTAT_CREATE, NULL, 0, &segment));
    shmstat_close(segment);
    OK(shmstat_unlink(argv[2]));
    OK(shmstat_open(argv[1], SHMSTAT_CREATE_AFRESH, options, 3, &segment));
    describe();
    mistakes(argv[1]);
    null_handles();
    count();
    show_state(false);
    show_state(true);

    OK(shmstat_read_page(segment, "application/openmetrics-text", &page));
    assert(strstr(page->content_type, "openmetrics") && strstr(page->body, "# EOF"));
    shmstat_page_free(page);
    OK(shmstat_read_page(segment, NULL, &page));
    assert(strlen(page->body) == page->length);
    puts(page->body);
    shmstat_page_free(page);
    shmstat_close(segment);
    return 0;
}

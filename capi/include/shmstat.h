// shmstat: statistics for multi-process servers, in shared memory. docs/c.md is the guide.
//
// - Every handle works in any thread, and in a forked child. Each may be freed in any order, once
//   nothing is using it.
// - Set-up returns a status. Recording cannot fail, and with a null handle it does nothing.
// - A string without a length ends in NUL, and must be UTF-8. In one with a length, whatever is not
//   UTF-8 becomes U+FFFD. Each is copied.
// - No function may be called from a signal handler.
//
// This file is generated from capi/src, by `make header`.

#ifndef SHMSTAT_H
#define SHMSTAT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// The `shmstat_text` of a string that ends in NUL, as an initialiser.
#define SHMSTAT_TEXT(string) {(string), strlen(string)}

// Adds to a counter or a gauge.
#define SHMSTAT_ADD 0

// Sets this process's value of a gauge.
#define SHMSTAT_SET 1

// Gives a histogram, a minimum or a maximum an observation.
#define SHMSTAT_OBSERVE 2

// A number that only grows.
#define SHMSTAT_COUNTER 0

// A number that each process sets, and that goes when the process does.
#define SHMSTAT_GAUGE 1

// Counts of observations up to each of some bounds, with their sum.
#define SHMSTAT_HISTOGRAM 2

// A histogram with no bounds to choose.
#define SHMSTAT_EXPONENTIAL 3

// The least number observed.
#define SHMSTAT_MINIMUM 4

// The greatest number observed.
#define SHMSTAT_MAXIMUM 5

// A gauge's total is the sum of the processes' values.
#define SHMSTAT_SUM 0

// The least of them.
#define SHMSTAT_MIN 1

// The greatest.
#define SHMSTAT_MAX 2

// The one that was written last.
#define SHMSTAT_LATEST 3

// Each is shown by itself, with its pid.
#define SHMSTAT_EACH 4

// Opens the segment, or creates it. Any number of processes may race to do so.
#define SHMSTAT_OPEN_OR_CREATE 0

// Opens one that exists.
#define SHMSTAT_OPEN 1

// Creates one, and fails if there is one.
#define SHMSTAT_CREATE 2

// Creates one in place of any that has the name, so that totals start from zero.
#define SHMSTAT_CREATE_AFRESH 3

// The bytes that the file may grow to: 1 GiB by default.
#define SHMSTAT_MAX_SIZE 1

// How many threads and tasks can be shown at once: 16,384 by default.
#define SHMSTAT_SLOTS 2

// How much of an activity's text is kept: 1,024 bytes by default.
#define SHMSTAT_ACTIVITY_BYTES 3

// The file's permissions: 0600 by default.
#define SHMSTAT_MODE 4

// The file's owner. Give the workers' user, if they drop their privileges.
#define SHMSTAT_OWNER 5

// The file's group.
#define SHMSTAT_GROUP 6

// If 1, only the owner and root can read activities and the values of attributes.
#define SHMSTAT_PRIVATE_TEXTS 7

// If 1, threads share the entries of the series that they seldom update.
#define SHMSTAT_SHARE_ENTRIES 8

// A registered kind.
typedef struct shmstat_kind shmstat_kind;

// An open segment.
typedef struct shmstat_segment shmstat_segment;

// One series of a kind: the fastest way to record.
typedef struct shmstat_series shmstat_series;

// A state, such as "idle" or "active".
typedef struct shmstat_state shmstat_state;

// A row of its own, for one of the many connections or requests of an event loop. Wherever a
// function takes one, null means the calling thread.
typedef struct shmstat_task shmstat_task;

// Something that threads and tasks wait for.
typedef struct shmstat_wait_event shmstat_wait_event;

// What set-up returns: 0, or why it failed. A later release may have more reasons.
typedef int32_t shmstat_status;

// One value that every series of a kind has. Only `name` is needed; leave the rest at zero.
typedef struct shmstat_field {
    const char *name;
    // `SHMSTAT_COUNTER` to `SHMSTAT_MAXIMUM`.
    uint32_t type;
    const char *help;
    // Such as "seconds" or "bytes".
    const char *unit;
    // The name of its metric family, in place of KIND_FIELD_UNIT.
    const char *exported_name;
    // Whether it holds floats instead of integers. A histogram always does.
    bool is_float;
    // Of a gauge: whether the values of processes that have gone still count.
    bool outlives;
    // Of a gauge: `SHMSTAT_SUM` to `SHMSTAT_EACH`.
    uint32_t combine;
    // Of a histogram: its rising upper bounds. If null, 14 from 0.005 to 10.
    const double *bounds;
    size_t bound_count;
    // Of an exponential histogram, from -7 to 5: each step up halves the error of a percentile,
    // which is 5% at 0. Its schema in Prometheus is 3 more.
    int8_t precision;
} shmstat_field;

// A kind. Only `name` and the fields are needed; leave the rest at zero.
typedef struct shmstat_definition {
    const char *name;
    const char *help;
    // The names of its labels.
    const char *const *labels;
    size_t label_count;
    // An update names a field by its position here.
    const struct shmstat_field *fields;
    size_t field_count;
    // How many series it may have, past which updates go to its overflow series. If 0, 10,000.
    uint32_t series_limit;
    // The name of a counter. When the kind is full, it discards the series in which that has grown least.
    const char *evict_by;
    // Whether it has a last label, `role`, which is filled in with the role of the thread that records.
    bool role_label;
    // Whether each series names its own labels, as name, value, name, value.
    bool free_labels;
    // Whether checkpoints leave it out.
    bool transient;
} shmstat_definition;

// Some bytes, which need not end in NUL.
typedef struct shmstat_text {
    const char *data;
    size_t length;
} shmstat_text;

// One part of an update. Give its number in `integer` or in `real`, and leave the other at 0.
// One that does not suit its field is refused and counted, and the rest of the update stands.
typedef struct shmstat_change {
    // A position among the definition's fields.
    uint32_t field;
    // `SHMSTAT_ADD`, `SHMSTAT_SET` or `SHMSTAT_OBSERVE`.
    uint32_t action;
    int64_t integer;
    double real;
} shmstat_change;

// One of the options above. A segment that exists keeps its own limits and permissions.
typedef struct shmstat_option {
    uint32_t key;
    uint64_t value;
} shmstat_option;

// A Prometheus page. Its body has a NUL after it, but protobuf has others within.
typedef struct shmstat_page {
    const char *content_type;
    const char *body;
    size_t length;
} shmstat_page;

// An activity or a wait that has begun. Keep it anywhere, and end it once, in the thread that began
// it unless it is a task's. One that is all zeros has ended.
typedef struct shmstat_guard {
    uint64_t opaque[8];
} shmstat_guard;

#define SHMSTAT_OK 0

// An argument, a definition or an option breaks a rule.
#define SHMSTAT_INVALID 1

// There is no such segment.
#define SHMSTAT_NOT_FOUND 2

// There is one already.
#define SHMSTAT_EXISTS 3

// This user may not open the segment, or must not trust it.
#define SHMSTAT_DENIED 4

// Another kind exports one of the same names.
#define SHMSTAT_COLLISION 5

// A limit is in the way.
#define SHMSTAT_FULL 6

// Other processes were in the way. Try again.
#define SHMSTAT_BUSY 7

// The file is damaged, or is no segment.
#define SHMSTAT_DAMAGED 8

// The segment needs a later release.
#define SHMSTAT_TOO_NEW 9

// Anything else.
#define SHMSTAT_FAILED 10

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Registers a kind, or joins the processes that have, in whatever language. If the segment has
// another definition under the name, both go on, and the fields that they agree on share totals.
shmstat_status shmstat_register(const struct shmstat_segment *segment,
                                const struct shmstat_definition *definition,
                                struct shmstat_kind **kind);

void shmstat_kind_free(struct shmstat_kind *kind);

// Changes fields of the series with these label values. Readers see the changes to its counters,
// histograms, minimums and maximums together or not at all. With the wrong number of values, the
// update goes to the kind's overflow series.
void shmstat_update(const struct shmstat_kind *kind,
                    const struct shmstat_text *labels,
                    size_t label_count,
                    const struct shmstat_change *changes,
                    size_t change_count);

// Gives a handle to the series with these label values, and creates it.
shmstat_status shmstat_series_new(const struct shmstat_kind *kind,
                                  const struct shmstat_text *labels,
                                  size_t label_count,
                                  struct shmstat_series **series);

// Frees the handle. The series stays.
void shmstat_series_free(struct shmstat_series *series);

// `shmstat_update` of a series that is held.
void shmstat_series_update(const struct shmstat_series *series,
                           const struct shmstat_change *changes,
                           size_t change_count);

// Adds one to a counter or a gauge.
void shmstat_inc(const struct shmstat_series *series, uint32_t field);

// Adds to a counter or a gauge. An integer field refuses a fraction. For an integer beyond 2^53,
// use `shmstat_series_update`.
void shmstat_add(const struct shmstat_series *series, uint32_t field, double amount);

// Sets this process's value of a gauge, likewise.
void shmstat_set(const struct shmstat_series *series, uint32_t field, double value);

// Gives a histogram, a minimum or a maximum an observation, likewise.
void shmstat_observe(const struct shmstat_series *series, uint32_t field, double value);

// Opens or creates a segment, as `how` says. `name` is a file under /dev/shm or, with a slash, a
// path. A null one makes a segment that only this process and its forked children can reach.
shmstat_status shmstat_open(const char *name,
                            uint32_t how,
                            const struct shmstat_option *options,
                            size_t option_count,
                            struct shmstat_segment **segment);

// Frees the handle. The process leaves the segment once it has freed every handle that came from
// it, or when it ends. Its counts stay.
void shmstat_close(struct shmstat_segment *segment);

// Removes a segment's file, but no other sort of file.
shmstat_status shmstat_unlink(const char *name);

// Marks this process's coming exit as orderly. `exit` does that; call this before `_exit` or `exec`.
void shmstat_mark_orderly_exit(const struct shmstat_segment *segment);

// For a master: records how a child has ended, from what `waitpid` has just given.
void shmstat_record_exit(const struct shmstat_segment *segment, int32_t pid, int status);

// Reads the totals of all processes, in the format that an HTTP `Accept` header prefers. With a
// null one, that is Prometheus text.
shmstat_status shmstat_read_page(const struct shmstat_segment *segment,
                                 const char *accept,
                                 struct shmstat_page **page);

void shmstat_page_free(struct shmstat_page *page);

// Sets the role, such as "worker", of this thread and of later threads, tasks and forks.
shmstat_status shmstat_set_role(const struct shmstat_segment *segment, const char *role);

// Takes a row for a task. It cannot fail: with no row to be had, the task is not shown.
struct shmstat_task *shmstat_task_new(const struct shmstat_segment *segment);

// The row goes once the task's guards have ended too.
void shmstat_task_free(struct shmstat_task *task);

// Declares a state. Profiles set those that are `idle` apart.
shmstat_status shmstat_state_new(const struct shmstat_segment *segment,
                                 const char *name,
                                 bool idle,
                                 struct shmstat_state **state);

void shmstat_state_free(struct shmstat_state *state);

// Puts the thread or the task in a state.
void shmstat_set_state(const struct shmstat_state *state, const struct shmstat_task *task);

// Shows what the thread or the task is doing, until `guard` ends. Activities nest.
void shmstat_activity(const struct shmstat_segment *segment,
                      const struct shmstat_task *task,
                      const char *activity,
                      size_t length,
                      struct shmstat_guard *guard);

// Gives the current activity a route, such as "/users/{id}", by which profiles can be grouped.
// Use a fixed set of routes, since none is ever freed.
void shmstat_set_route(const struct shmstat_segment *segment,
                       const struct shmstat_task *task,
                       const char *route,
                       size_t length);

// Sets an attribute, such as "client", of the thread or the task. A null value removes it.
void shmstat_set_attribute(const struct shmstat_segment *segment,
                           const struct shmstat_task *task,
                           const char *name,
                           const char *value,
                           size_t length);

// Declares a wait event. Its name is "class:event", such as "db:query". `help` may be null.
shmstat_status shmstat_wait_event_new(const struct shmstat_segment *segment,
                                      const char *name,
                                      const char *help,
                                      struct shmstat_wait_event **event);

void shmstat_wait_event_free(struct shmstat_wait_event *event);

// Shows the thread or the task as waiting, until `guard` ends. Waits nest, 12 deep.
void shmstat_wait(const struct shmstat_wait_event *event,
                  const struct shmstat_task *task,
                  struct shmstat_guard *guard);

// Ends an activity or a wait. Ending it again does nothing.
void shmstat_end(struct shmstat_guard *guard);

// Why this thread's last failed call failed, in one line. It lasts until the next one fails.
const char *shmstat_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SHMSTAT_H */

// A pre-fork web server. Its master replaces the workers that die, and any worker serves the totals
// of all at /metrics.
//
//     cc prefork.c $(pkg-config --cflags --libs shmstat) -o prefork
//     ./prefork shop 8080
#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <shmstat.h>

enum { WORKERS = 4 };
enum { REQUESTS, LATENCY };

static shmstat_segment *segment;
static shmstat_kind *http;
static shmstat_wait_event *sleeping;
static volatile sig_atomic_t is_stopping;

static void check(shmstat_status status) {
    if (status != SHMSTAT_OK) {
        fprintf(stderr, "%s\n", shmstat_error());
        exit(1);
    }
}

static void set_up(const char *name) {
    const char *labels[] = {"route"};
    const shmstat_field fields[] = {
        [REQUESTS] = {.name = "requests", .help = "Requests answered."},
        [LATENCY] = {.name = "latency", .type = SHMSTAT_HISTOGRAM, .unit = "seconds"},
    };
    const shmstat_definition definition = {
        .name = "http", .labels = labels, .label_count = 1, .fields = fields, .field_count = 2};

    check(shmstat_open(name, SHMSTAT_OPEN_OR_CREATE, NULL, 0, &segment));
    check(shmstat_register(segment, &definition, &http));
    check(shmstat_wait_event_new(segment, "timer:sleep", NULL, &sleeping));
    check(shmstat_set_role(segment, "master"));
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void answer(FILE *client, const char *path) {
    const char *route = strcmp(path, "/metrics") && strcmp(path, "/slow") ? "other" : path;
    const double start = now();
    shmstat_guard request;
    shmstat_page *page = NULL;

    shmstat_activity(segment, NULL, path, strlen(path), &request);
    shmstat_set_route(segment, NULL, route, strlen(route));
    if (strcmp(route, "/slow") == 0) {
        shmstat_guard wait;
        shmstat_wait(sleeping, NULL, &wait);
        sleep(60);
        shmstat_end(&wait);
    }
    if (strcmp(route, "/metrics") != 0) {
        fprintf(client, "HTTP/1.0 200 OK\r\n\r\nHello\n");
    } else if (shmstat_read_page(segment, NULL, &page) == SHMSTAT_OK) {
        fprintf(client, "HTTP/1.0 200 OK\r\nContent-Type: %s\r\n\r\n", page->content_type);
        fwrite(page->body, 1, page->length, client);
    } else {
        fprintf(client, "HTTP/1.0 500 Error\r\n\r\n%s\n", shmstat_error());
    }

    const shmstat_text labels[] = {SHMSTAT_TEXT(route)};
    const shmstat_change changes[] = {
        {.field = REQUESTS, .action = SHMSTAT_ADD, .integer = 1},
        {.field = LATENCY, .action = SHMSTAT_OBSERVE, .real = now() - start},
    };
    shmstat_update(http, labels, 1, changes, 2);
    shmstat_page_free(page);
    shmstat_end(&request);
}

// There is nothing to call after the fork.
static void work(int listener) {
    check(shmstat_set_role(segment, "worker"));
    while (!is_stopping) {
        char request[4096] = "", path[256];
        const int connection = accept(listener, NULL, NULL);
        FILE *client = connection < 0 ? NULL : fdopen(connection, "w");
        if (!client) continue;
        if (read(connection, request, sizeof request - 1) > 0 &&
            sscanf(request, "GET %255s", path) == 1) {
            answer(client, path);
        }
        fclose(client);
    }
    exit(0);
}

static void stop(int number) {
    (void)number;
    is_stopping = 1;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: prefork SEGMENT PORT\n");
        return 2;
    }
    set_up(argv[1]);
    const struct sigaction on_stop = {.sa_handler = stop};
    sigaction(SIGINT, &on_stop, NULL);
    sigaction(SIGTERM, &on_stop, NULL);
    signal(SIGPIPE, SIG_IGN);

    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons((uint16_t)atoi(argv[2])),
                                        .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (const struct sockaddr *)&address, sizeof address) || listen(listener, 128)) {
        perror("cannot listen");
        return 1;
    }

    pid_t workers[WORKERS] = {0};
    for (int running = 1; running;) {
        const struct timespec pause = {.tv_nsec = 20000000};
        running = !is_stopping;
        for (pid_t *worker = workers; worker < workers + WORKERS; worker++) {
            int status;
            if (*worker > 0 && waitpid(*worker, &status, WNOHANG) == *worker) {
                shmstat_record_exit(segment, *worker, status);
                *worker = 0;
            }
            if (*worker > 0 && is_stopping) running = kill(*worker, SIGTERM) == 0;
            if (*worker <= 0 && !is_stopping && (*worker = fork()) == 0) work(listener);
        }
        nanosleep(&pause, NULL);
    }
    shmstat_wait_event_free(sleeping);
    shmstat_kind_free(http);
    shmstat_close(segment);
    return 0;
}

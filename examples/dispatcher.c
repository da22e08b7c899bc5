/* A small dispatcher with EASY backfilling, around a priority function that edgeevo exported.
 *
 *     edgeevo export c runs/jobs --out out
 *     cc -Iout examples/dispatcher.c out/policy.c -lm -o dispatcher
 *     ./dispatcher 256 < jobs.txt
 *
 * Its arguments are the number of processors and, if training had one, max_wait. Each line of its
 * input is a job's arrival, duration, requested time and size, in order of arrival. It prints each
 * job's number and start time. In a real system, arrivals and ends would call dispatch().
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "policy.h"

#define MOST_JOBS 20000

typedef struct {
    double arrival, duration, requested, size, start;
    enum { FUTURE, WAITING, RUNNING, DONE } status;
    float priority;
} job;

static job jobs[MOST_JOBS];
static int count;
static double processors, idle, max_wait = INFINITY;
static policy_state state;

static float priority_of(const job *j, int waiting, double now)
{
    const float observation[POLICY_OBSERVATIONS] = {
        (float)log(j->requested),
        (float)log(j->size),
        j->size <= idle,
        (float)(idle / processors),
        (float)log(waiting),
        (float)pow((now - j->arrival) / max_wait, 3),
    };
    policy_action priority[POLICY_ACTIONS];
    policy_step(&state, observation, priority);
    return priority[0];
}

/* Sorts by falling priority. The earlier job wins a tie. */
static int by_priority(const void *left, const void *right)
{
    const job *a = *(job *const *)left, *b = *(job *const *)right;
    if (a->priority != b->priority) return a->priority > b->priority ? -1 : 1;
    return (a > b) - (a < b);
}

/* The processors that are idle at a later time, if every running job takes what it requested. */
static double idle_at(double time)
{
    double total = idle;
    for (const job *j = jobs; j < jobs + count; j++)
        if (j->status == RUNNING && j->start + j->requested <= time) total += j->size;
    return total;
}

static double earliest_start(const job *waiting)
{
    double earliest = INFINITY;
    for (const job *j = jobs; j < jobs + count; j++)
        if (j->status == RUNNING && idle_at(j->start + j->requested) >= waiting->size)
            earliest = fmin(earliest, j->start + j->requested);
    return earliest;
}

static void dispatch(double now)
{
    static job *queue[MOST_JOBS];
    int waiting = 0;
    for (job *j = jobs; j < jobs + count; j++)
        if (j->status == WAITING) queue[waiting++] = j;
    for (int place = 0; place < waiting; place++)
        queue[place]->priority = priority_of(queue[place], waiting, now);
    qsort(queue, (size_t)waiting, sizeof *queue, by_priority);

    double reserved_at = INFINITY, spare = 0;
    for (int place = 0; place < waiting; place++) {
        job *j = queue[place];
        const int ends_in_time = now + j->requested <= reserved_at;
        if (j->size <= idle && (ends_in_time || j->size <= spare)) {
            if (!ends_in_time) spare -= j->size;
            idle -= j->size;
            j->status = RUNNING;
            j->start = now;
            printf("%d %.17g\n", (int)(j - jobs), now);
        } else if (reserved_at == INFINITY) { /* With no backfilling, return here. */
            reserved_at = earliest_start(j);
            spare = idle_at(reserved_at) - j->size;
        }
    }
}

/* The time at which a job next arrives or ends. */
static double next_event(const job *j)
{
    if (j->status == FUTURE) return j->arrival;
    return j->status == RUNNING ? j->start + j->duration : INFINITY;
}

int main(int argc, char **argv)
{
    if (argc < 2) return fputs("Usage: dispatcher PROCESSORS [MAX_WAIT] < JOBS\n", stderr), 2;
    idle = processors = atof(argv[1]);
    if (argc > 2) max_wait = atof(argv[2]);
    job read = {0};
    while (scanf("%lf%lf%lf%lf", &read.arrival, &read.duration, &read.requested, &read.size) == 4) {
        if (count == MOST_JOBS || read.size > processors)
            return fprintf(stderr, "There is no room for job %d.\n", count), 2;
        jobs[count++] = read;
    }
    policy_reset(&state);

    for (;;) {
        double now = INFINITY;
        for (job *j = jobs; j < jobs + count; j++) now = fmin(now, next_event(j));
        if (now == INFINITY) return 0;
        for (job *j = jobs; j < jobs + count; j++) {
            if (next_event(j) != now) continue;
            if (j->status == RUNNING) idle += j->size;
            j->status = j->status == RUNNING ? DONE : WAITING;
        }
        dispatch(now);
    }
}

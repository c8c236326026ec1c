// Stands in for hipDNN: opens the plugin that its argument names, and calls it in hipDNN's order.
//
// Each line of input is `COMMAND DEVICE NUMBER FOLDER...`, with a thread and a handle for each folder. A folder has
// graph.bin and config.bin, and `buffers`, whose lines are `UID PLACE`, with the bytes in UID.bin. What happened goes
// to its `report`, as lines of `KEY VALUE`, and then `done` is printed.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "spy.h"

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
enum { SUCCESS, BAD_PARAM, INVALID_VALUE, INTERNAL_ERROR, NOT_APPLICABLE = 5, TO_DEVICE = 1, TO_HOST, MOST = 256 };

typedef struct { const void *start; size_t size; } Data;
typedef struct { int64_t uid; void *pointer; } Buffer;
typedef struct { const char *command, *folder; int device; long number; } Job;

#define ENTRY_POINTS(X) \
    X(, GetName, const char **) \
    X(, GetVersion, const char **) \
    X(, GetApiVersion, const char **) \
    X(, GetType, int *) \
    X(, SetLoggingCallback, void (*)(int, const char *)) \
    X(, SetLogLevel, int) \
    X(Engine, GetAllEngineIds, int64_t *, uint32_t, uint32_t *) \
    X(Engine, GetEngineName, int64_t, const char **) \
    X(Engine, Create, void **) \
    X(Engine, Destroy, void *) \
    X(Engine, SetStream, void *, void *) \
    X(Engine, GetApplicableEngineIds, void *, const Data *, int64_t *, uint32_t, uint32_t *) \
    X(Engine, GetEngineDetails, void *, int64_t, const Data *, Data *) \
    X(Engine, DestroyEngineDetails, void *, Data *) \
    X(Engine, GetWorkspaceSize, void *, const Data *, const Data *, size_t *) \
    X(Engine, CreateExecutionContext, void *, const Data *, const Data *, void **) \
    X(Engine, DestroyExecutionContext, void *, void *) \
    X(Engine, GetWorkspaceSizeFromExecutionContext, void *, void *, size_t *) \
    X(Engine, ExecuteOpGraph, void *, void *, void *, const Buffer *, uint32_t)
#define DECLARE(kind, name, ...) static int (*name)(__VA_ARGS__);
#define RESOLVE(kind, name, ...) CHECK(name = dlsym(plugin, "hipdnn" #kind "Plugin" #name));
ENTRY_POINTS(DECLARE)
static void (*GetLastErrorString)(const char **);

static int64_t engine;
static _Thread_local const char *folder;
static _Thread_local FILE *report;

static void note(const char *key, const char *text) {
    if (!report) return;
    fprintf(report, "%s ", key);
    for (; *text; text++) fputc(*text == '\n' ? '\t' : *text, report);
    fputc('\n', report);
}

static void count(const char *key, long number) { fprintf(report, "%s %ld\n", key, number); }
static void log_line(int severity, const char *text) { note(severity ? "logged_error" : "log", text); }

static const char *last_error(void) {
    const char *text = NULL;
    GetLastErrorString(&text);
    CHECK(text);
    return text;
}

static int succeeds(const char *call, int status) {
    if (status) note("failed", call), count("status", status), note("error", last_error());
    return !status;
}
#define TRY(name, ...) succeeds(#name, name(__VA_ARGS__))

static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static FILE *open_file(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, mode);
    CHECK(file);
    return file;
}

static Data load(const char *name) {
    FILE *file = open_file(name, "rb");
    fseek(file, 0, SEEK_END);
    size_t size = ftell(file);
    void *start = malloc(size + 1);
    rewind(file);
    CHECK(fread(start, 1, size, file) == size && !fclose(file));
    return (Data){start, size};
}

static void save(const char *name, Data data) {
    FILE *file = open_file(name, "wb");
    CHECK(fwrite(data.start, 1, data.size, file) == data.size && !fclose(file));
}

// The plugin must keep nothing of a buffer that it was shown.
static void discard(Data data) { free(memset((void *)data.start, 0xAA, data.size)); }

static void execute(void *handle, void *context, size_t size, void *stream, int is_captured) {
    Buffer buffers[MOST];
    Data contents[MOST];
    char names[MOST][32], places[MOST][16];
    void *memory[MOST] = {0}, *workspace = NULL, *graph, *replay;
    uint32_t n = 0;
    FILE *list = open_file("buffers", "r");
    for (; fscanf(list, "%" SCNd64 " %15s", &buffers[n].uid, places[n]) == 2; n++) {
        sprintf(names[n], "%" PRId64 ".bin", buffers[n].uid);
        contents[n] = load(names[n]);
        buffers[n].pointer = strcmp(places[n], "host") ? NULL : (void *)contents[n].start;
        size_t shift = strcmp(places[n], "misaligned") ? 0 : 2;
        if (!shift && strcmp(places[n], "device")) continue;
        CHECK(!hipMalloc(&memory[n], contents[n].size + shift));
        buffers[n].pointer = (char *)memory[n] + shift;
        CHECK(!hipMemcpyAsync(buffers[n].pointer, contents[n].start, contents[n].size, TO_DEVICE, stream));
    }
    fclose(list);
    // The emulator reports any access past its end.
    if (size) CHECK(!hipMalloc(&workspace, size) && ExecuteOpGraph(handle, context, NULL, buffers, n) == BAD_PARAM);
    // Captured launches cost no emulation. A thread's first call fills a cache of the runtime's.
    for (int turn = 0; is_captured && turn < 2; turn++) {
        CHECK(!hipStreamBeginCapture(stream, 0));
        counts = (Counts){0};
        CHECK(!ExecuteOpGraph(handle, context, workspace, buffers, n));
        count("host_allocations", counts.host_allocations);
        CHECK(!hipStreamEndCapture(stream, &graph) && !hipGraphInstantiateWithFlags(&replay, graph, 0));
        if (turn == 1) CHECK(!hipGraphLaunch(replay, stream));
        CHECK(!hipGraphExecDestroy(replay) && !hipGraphDestroy(graph));
    }
    counts = (Counts){0};
    if (!is_captured && TRY(ExecuteOpGraph, handle, context, workspace, buffers, n))
        CHECK(counts.last_stream == stream && !counts.device_allocations);
    count("launches", counts.launches);
    int fault = hipStreamSynchronize(stream);
    if (fault) note("fault", hipGetErrorString(fault));
    while (n--) {
        if (memory[n] && !fault) {
            CHECK(!hipMemcpyAsync((void *)contents[n].start, buffers[n].pointer, contents[n].size, TO_HOST, stream));
            save(names[n], contents[n]);
        }
        hipFree(memory[n]), discard(contents[n]);
    }
    hipFree(workspace);
}

// `plan` stops before executing. `run` and `capture` have a stream of their own if the number is not zero.
static void run(void *handle, const Job *job) {
    Data graph = load("graph.bin"), config = load("config.bin"), details;
    void *stream = NULL, *context = NULL;
    int64_t id = 0;
    uint32_t found = 0;
    size_t most, size;
    if (job->number) CHECK(!hipStreamCreateWithFlags(&stream, 1) && !SetStream(handle, stream));
    long start = nanoseconds();
    if (TRY(GetApplicableEngineIds, handle, &graph, &id, 1, &found)) count("applicable", found);
    count("applicability_ns", nanoseconds() - start);
    if (found && id == engine && TRY(GetEngineDetails, handle, id, &graph, &details)) {
        save("details.bin", details);
        start = nanoseconds();
        if (TRY(GetWorkspaceSize, handle, &config, &graph, &most)) count("most_workspace", most);
        TRY(CreateExecutionContext, handle, &config, &graph, &context);
        count("plan_ns", nanoseconds() - start);
        CHECK(!DestroyEngineDetails(handle, &details) && !details.start && !details.size);
    }
    discard(graph), discard(config);
    if (context) {
        CHECK(!GetWorkspaceSizeFromExecutionContext(handle, context, &size) && size <= most);
        count("workspace", size);
        if (strcmp(job->command, "plan")) execute(handle, context, size, stream, !strcmp(job->command, "capture"));
    }
    // A plan may outlive the streams that it ran on.
    if (stream) hipStreamDestroy(stream), CHECK(!SetStream(handle, NULL));
    if (context) CHECK(!DestroyExecutionContext(handle, context));
}

static void misuse(void *handle) {
    Data graph = load("graph.bin"), config = load("config.bin"), null = {NULL, 64}, empty = {graph.start, 0}, details;
    void *context, *other;
    const char *text;
    int64_t id;
    uint32_t found;
    size_t size;
    CHECK(!CreateExecutionContext(handle, &config, &graph, &context) && !GetEngineDetails(handle, engine, &graph, &details));
#define REFUSED(name, ...) CHECK(SetLogLevel(9) == INVALID_VALUE && name(__VA_ARGS__) == BAD_PARAM && !strstr(last_error(), "level"))
    REFUSED(GetName, NULL), REFUSED(GetVersion, NULL), REFUSED(GetApiVersion, NULL), REFUSED(GetType, NULL);
    REFUSED(SetLoggingCallback, NULL), REFUSED(GetEngineName, engine, NULL), GetLastErrorString(NULL);
    REFUSED(GetAllEngineIds, NULL, 1, &found), REFUSED(GetAllEngineIds, &id, 1, NULL);
    REFUSED(Create, NULL), REFUSED(Destroy, NULL), REFUSED(SetStream, NULL, NULL);
    for (const Data **bad = (const Data *[]){&null, &empty, NULL}, **end = bad + 3; bad < end; bad++) {
        REFUSED(GetApplicableEngineIds, handle, *bad, &id, 1, &found);
        REFUSED(GetEngineDetails, handle, engine, *bad, &details);
        REFUSED(GetWorkspaceSize, handle, *bad, &graph, &size), REFUSED(GetWorkspaceSize, handle, &config, *bad, &size);
        REFUSED(CreateExecutionContext, handle, *bad, &graph, &other);
        REFUSED(CreateExecutionContext, handle, &config, *bad, &other);
    }
    REFUSED(GetApplicableEngineIds, NULL, &graph, &id, 1, &found);
    REFUSED(GetApplicableEngineIds, handle, &graph, NULL, 1, &found);
    REFUSED(GetApplicableEngineIds, handle, &graph, &id, 1, NULL);
    REFUSED(GetEngineDetails, NULL, engine, &graph, &details), REFUSED(GetEngineDetails, handle, 7, &graph, &details);
    REFUSED(GetEngineDetails, handle, engine, &graph, NULL), REFUSED(DestroyEngineDetails, NULL, &details);
    REFUSED(DestroyEngineDetails, handle, NULL), REFUSED(DestroyEngineDetails, handle, &graph);
    REFUSED(GetWorkspaceSize, NULL, &config, &graph, &size), REFUSED(GetWorkspaceSize, handle, &config, &graph, NULL);
    REFUSED(CreateExecutionContext, NULL, &config, &graph, &other);
    REFUSED(CreateExecutionContext, handle, &config, &graph, NULL);
    REFUSED(GetWorkspaceSizeFromExecutionContext, NULL, context, &size);
    REFUSED(GetWorkspaceSizeFromExecutionContext, handle, NULL, &size);
    REFUSED(GetWorkspaceSizeFromExecutionContext, handle, context, NULL);
    REFUSED(ExecuteOpGraph, NULL, context, NULL, NULL, 0), REFUSED(ExecuteOpGraph, handle, NULL, NULL, NULL, 0);
    REFUSED(ExecuteOpGraph, handle, context, NULL, NULL, 0), REFUSED(ExecuteOpGraph, handle, context, NULL, NULL, 3);
    REFUSED(DestroyExecutionContext, NULL, context), REFUSED(DestroyExecutionContext, handle, NULL);
    CHECK(GetEngineName(7, &text) == NOT_APPLICABLE);
    CHECK(!GetApplicableEngineIds(handle, &graph, NULL, 0, &found) && found == 1);
    long logged = ftell(report);
    CHECK(!SetLogLevel(4) && Destroy(NULL) && ftell(report) == logged && !SetLogLevel(0));
    // Only padding can go unnoticed.
    for (size_t length = 0; length + 4 <= graph.size; length++)
        REFUSED(GetApplicableEngineIds, handle, &(Data){graph.start, length}, &id, 1, &found);
    CHECK(!DestroyExecutionContext(handle, context) && !DestroyEngineDetails(handle, &details));
    discard(graph), discard(config);
}

static Data mutant(Data data, unsigned *seed) {
    static const int64_t words[] = {0, 1, 2, 3, 7, 64, -1, 65536, 1 << 28, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
    unsigned char *bytes = memcpy(malloc(data.size), data.start, data.size);
    for (int changes = 1 + rand_r(seed) % 3; changes--;) {
        size_t at = rand_r(seed) % data.size, width = 1 << rand_r(seed) % 4;
        if (rand_r(seed) % 2) bytes[at] += rand_r(seed) % 2 ? rand_r(seed) : rand_r(seed) % 5 - 2;
        else if ((at -= at % width) + width <= data.size) memcpy(bytes + at, &words[rand_r(seed) % 13], width);
    }
    return (Data){bytes, rand_r(seed) % 20 ? data.size : rand_r(seed) % data.size};
}

// No mutant may cause a panic. Now and then, one that is applicable has its plan built.
static void fuzz(void *handle, long turns) {
    Data graph = load("graph.bin"), config = load("config.bin");
    long outcomes[3] = {0};
    CHECK(!SetLogLevel(4));
    for (unsigned turn = 0, seed = 1; turn < turns; turn++) {
        Data bad_graph = mutant(graph, &seed), bad_config = mutant(config, &seed);
        void *context = NULL;
        uint32_t found = 0;
        size_t size;
        int status = GetApplicableEngineIds(handle, &bad_graph, NULL, 0, &found);
        int is_sound = status <= BAD_PARAM && GetWorkspaceSize(handle, &bad_config, &graph, &size) <= INVALID_VALUE;
        if (++outcomes[status ? 2 : found] % 500 == 0 && found)
            is_sound &= !CreateExecutionContext(handle, &config, &bad_graph, &context);
        if (!is_sound) note("error", last_error()), save("mutant.bin", bad_graph), turns = 0;
        if (context) CHECK(!DestroyExecutionContext(handle, context));
        discard(bad_graph), discard(bad_config);
    }
    count("declined", outcomes[0]), count("accepted", outcomes[1]), count("damaged", outcomes[2]);
    CHECK(!SetLogLevel(0));
    discard(graph), discard(config);
}

static void *work(void *argument) {
    const Job *job = argument;
    void *handle = NULL;
    folder = job->folder, report = open_file("report", "w");
    CHECK(!*last_error() && !hipSetDevice(job->device) && !Create(&handle) && handle);
    if (!strcmp(job->command, "misuse")) misuse(handle);
    else if (!strcmp(job->command, "fuzz")) fuzz(handle, job->number);
    else run(handle, job);
    CHECK(!Destroy(handle) && !fclose(report));
    return NULL;
}

int main(int words, char **word) {
    void *plugin = words == 2 ? dlopen(word[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    CHECK(plugin);
    ENTRY_POINTS(RESOLVE)
    CHECK(GetLastErrorString = dlsym(plugin, "hipdnnPluginGetLastErrorString"));
    const char *text;
    int type, part;
    uint32_t engines;
    CHECK(!GetName(&text) && *text && !GetType(&type) && type == 1);
    CHECK(!GetVersion(&text) && sscanf(text, "%d.%d.%d", &part, &part, &part) == 3);
    CHECK(!SetLoggingCallback(log_line) && !SetLogLevel(0) && !GetApiVersion(&text) && !strcmp(text, "1.4.0"));
    CHECK(!GetAllEngineIds(NULL, 0, &engines) && engines == 1 && !GetAllEngineIds(&engine, 1, &engines) && engines == 1);
    uint64_t hash = 0xcbf29ce484222325;
    for (CHECK(!GetEngineName(engine, &text)); *text; text++) hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    CHECK(hash == (uint64_t)engine);

    for (char line[65536]; fgets(line, sizeof line, stdin); puts("done"), fflush(stdout)) {
        Job jobs[MOST], job = {.command = strtok(line, " ")};
        pthread_t threads[MOST];
        int n = 0;
        job.device = atoi(strtok(NULL, " ")), job.number = atol(strtok(NULL, " "));
        for (; (job.folder = strtok(NULL, " \n")); n++) jobs[n] = job, CHECK(!pthread_create(&threads[n], NULL, work, &jobs[n]));
        while (n--) CHECK(!pthread_join(threads[n], NULL));
    }
    return dlclose(plugin);
}

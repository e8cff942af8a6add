// Appending to one of TensorBoard's event files. Each event is a protocol buffer in a frame: its
// size in eight bytes, their checksum, the event, and its checksum.
//
// Events wait in memory. What a write leaves over goes on waiting, so a disk that was full for a
// while leaves no torn frame behind. Past a limit, new events are dropped whole.
#pragma once

#include "base/file.h"
#include "base/print.h"
#include "formats/protobuf.h"

#define TK__EVENT_FILE_START "events.out.tfevents."
#define TK__EVENT_BYTES_TO_WRITE (1 << 20)
#define TK__EVENT_SECONDS_TO_WRITE 10
#define TK__MOST_EVENT_BYTES (4 << 20) // of `waiting` while writes fail, and of `kept`
#define TK__FRAME_HEAD 12

typedef struct tk__event_file {
    char *path;
    FILE *file;  // from the first write on
    int process; // the only one that writes it
    tk__bytes waiting;
    double written_at;
    bool is_failing;
    bool has_warned;
    // The event that is being added to `waiting`.
    size_t start;
    int64_t step;
    double time;
    // Copies of the events from a step on, to write again after a purge.
    int64_t keep_from;
    tk__bytes kept;
    tk__crc crc;
} tk__event_file;

// Returns 0, or the errno.
TK__PRIVATE int tk__create_event_file(tk__event_file *events) {
    events->file = tk__open_with_folders(events->path, "wbx");
    if (!events->file)
        return errno;
    tk__unbuffer(events->file); // so that fwrite tells how much is in the file
    return 0;
}

TK__PRIVATE void tk__write_events(tk_context *tk, tk__event_file *events) {
    tk__bytes *waiting = &events->waiting;
    if (tk__is_inherited(events->process))
        waiting->size = 0;
    if (waiting->size == 0)
        return;
    int cause = events->file ? 0 : tk__create_event_file(events);
    if (events->file) {
        size_t written = tk__fwrite(waiting->data, 1, waiting->size, events->file);
        cause = errno;
        waiting->size -= written;
        memmove(waiting->data, waiting->data + written, waiting->size);
    }
    events->written_at = events->time;
    events->is_failing = waiting->size > 0;
    if (events->is_failing && !events->has_warned)
        tk__print_line(tk, tk__format("warning: TensorBoard's log may have gaps (%s): \"%s\"",
                                      tk__strerror(cause), events->path));
    events->has_warned |= events->is_failing;
}

// Add the event's own field to the result, and then call tk__end_event.
TK__PRIVATE tk__bytes *tk__begin_event(tk_context *tk, tk__event_file *events, int64_t step) {
    static const uint8_t head[TK__FRAME_HEAD] = {0};
    events->start = events->waiting.size;
    events->step = step;
    events->time = tk__unix_seconds();
    tk__bytes_add(tk, &events->waiting, head, sizeof head);
    tk__proto_double(tk, &events->waiting, 1, events->time);
    tk__proto_integer(tk, &events->waiting, 2, step);
    return &events->waiting;
}

TK__PRIVATE uint32_t tk__masked_crc(tk__crc *crc, const void *data, size_t size) {
    crc->value = 0;
    tk__crc_add(crc, data, size);
    return (crc->value >> 15 | crc->value << 17) + 0xa282ead8u;
}

TK__PRIVATE void tk__frame_event(tk_context *tk, tk__event_file *events) {
    uint8_t *frame = events->waiting.data + events->start;
    uint64_t size = events->waiting.size - events->start - TK__FRAME_HEAD;
    uint32_t checksum = tk__masked_crc(&events->crc, &size, sizeof size);
    memcpy(frame, &size, sizeof size);
    memcpy(frame + sizeof size, &checksum, sizeof checksum);
    checksum = tk__masked_crc(&events->crc, frame + TK__FRAME_HEAD, (size_t)size);
    tk__bytes_add(tk, &events->waiting, &checksum, sizeof checksum);
}

TK__PRIVATE void tk__end_event(tk_context *tk, tk__event_file *events) {
    tk__bytes *waiting = &events->waiting;
    if (!tk_failed(tk))
        tk__frame_event(tk, events);
    size_t size = waiting->size - events->start;
    if (!tk_failed(tk) && events->step >= events->keep_from &&
        events->kept.size + size <= TK__MOST_EVENT_BYTES)
        tk__bytes_add(tk, &events->kept, waiting->data + events->start, size);
    if (tk_failed(tk) || (events->is_failing && waiting->size > TK__MOST_EVENT_BYTES))
        waiting->size = events->start;
    if (fabs(events->time - events->written_at) > TK__EVENT_SECONDS_TO_WRITE ||
        (waiting->size > TK__EVENT_BYTES_TO_WRITE && !events->is_failing))
        tk__write_events(tk, events);
}

// Starts a zeroed one, in memory only. Readers take a folder's files in the order of their names,
// so the name has the microseconds too.
TK__PRIVATE void tk__start_event_file(tk_context *tk, tk__event_file *events, const char *folder,
                                      const char *ending) {
    double now = tk__unix_seconds();
    uint64_t unique = tk__subkey((uintptr_t)events, (uint64_t)(tk_seconds() * 1e9));
    tk__text name = tk__format(TK__EVENT_FILE_START "%010lld.%06d.%08x%s", (long long)now,
                               (int)(fmod(now, 1) * 1e6), (unsigned)unique, ending);
    events->path = tk__concatenate(tk, folder, "/", name.text);
    events->process = tk__this_process();
    events->written_at = now;
    events->keep_from = INT64_MAX;
    tk__crc_start(&events->crc, TK__CRC32C);
    tk__proto_text(tk, tk__begin_event(tk, events, 0), 3, "brain.Event:2"); // file_version
    tk__end_event(tk, events);
}

// Tells readers to forget what they have from `step` on. One of them takes a run's first START for
// no restart, so there are two.
TK__PRIVATE void tk__add_purge_events(tk_context *tk, tk__event_file *events, int64_t step) {
    for (int i = 0; i < 2; i++) {
        // session_log {status: START}
        tk__proto_bytes(tk, tk__begin_event(tk, events, step), 7, "\x08\x01", 2);
        tk__end_event(tk, events);
    }
}

TK__PRIVATE void tk__free_event_file(tk_context *tk, tk__event_file *events) {
    if (events->file)
        tk__fclose(events->file);
    tk__free(tk, events->path);
    tk__bytes_free(tk, &events->waiting);
    tk__bytes_free(tk, &events->kept);
}

// What a user of Windows meets. The tests named screen_* need stderr to be a console of 60 columns.
#ifdef _WIN32

#include "../../unit/tiny_run.h"

#include <windows.h>

static bool exists(const char *path) {
    wchar_t wide[2048] = L"\\\\?\\";
    wchar_t given[2048];
    MultiByteToWideChar(CP_UTF8, 0, path, -1, given, COUNT_OF(given));
    GetFullPathNameW(given, 2000, wide + 4, NULL);
    return GetFileAttributesW(wide) != INVALID_FILE_ATTRIBUTES;
}

static const char *joined(const char *folder, const char *name) {
    static char path[2048];
    snprintf(path, sizeof path, "%s\\%s", folder, name);
    return path;
}

static tk_trainer *run_in(tk_context *tk, const char *folder, const char *duration) {
    tk_trainer_desc desc = tiny_run(tk, duration);
    desc.run_name = folder;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, tk_csv_logger(tk, &(tk_log_file_desc){0}));
    tk_add_callback(trainer,
                    tk_checkpoint_saver(tk, &(tk_checkpoint_saver_desc){.auto_resume = true,
                                                                        .stop_on_signal = true}));
    return trainer;
}

static double final_weight(tk_context *tk, tk_trainer *trainer) {
    tk_fit(trainer);
    tk_close(trainer);
    return tiny_weight(tk, tk_trainer_state(trainer)->model);
}

TEST(windows_runs_resume_in_folders_of_any_name) {
    double whole = final_weight(tk, run_in(tk, scratch_path("whole"), "3ep"));
    char long_name[400];
    snprintf(long_name, sizeof long_name, "%0150d/é%0150d", 1, 2);
    const char *names[] = {"données 日本語\\😀\\run", "ends\\", long_name};
    for (int i = 0; i < COUNT_OF(names); i++) {
        char folder[1024];
        _fullpath(folder, scratch_path(""), sizeof folder); // with a drive and backslashes
        append(folder, sizeof folder, names[i]);
        CHECK(folder[1] == ':' && final_weight(tk, run_in(tk, folder, "1ep")) != whole);
        CHECK(final_weight(tk, run_in(tk, folder, "3ep")) == whole);
        CHECK(exists(joined(folder, "metrics.csv")));

        tk_trainer_desc desc = tiny_run(tk, "3ep");
        tk_checkpoint_desc load = {.source.path =
                                       joined(folder, "checkpoints\\latest-rank0.safetensors")};
        tk_load_checkpoint(tk_trainer_create(tk, &desc), &load);
        CHECK(tiny_weight(tk, desc.model) == whole);
    }
    CHECK(strstr(printed(), "resuming from") && strstr(printed(), "😀"));
}

TEST(windows_datasets_are_found_and_mapped_under_any_name) {
    static char tokens[100000];
    memset(tokens, '\n', sizeof tokens);
    wchar_t wide[1024];
    MultiByteToWideChar(CP_UTF8, 0, scratch_path("книги"), -1, wide, COUNT_OF(wide));
    CHECK(_wmkdir(wide) == 0);
    FILE *file = _wfopen(wcscat(wide, L"\\日本😀.bin"), L"wb");
    CHECK(file && fwrite(tokens, 1, sizeof tokens, file) == sizeof tokens && fclose(file) == 0);
    tk_dataset *blocks =
        tk_text_dataset(tk, &(tk_text_dataset_desc){.source.path = scratch_path("книги"),
                                                    .format = TK_TOKENS_UINT8,
                                                    .block_size = 999});
    CHECK(tk_dataset_size(blocks) == 100);
    tk_release(blocks);
    CHECK(DeleteFileW(wide)); // nothing holds it any more
}

static HANDLE screen(void) {
    return GetStdHandle(STD_ERROR_HANDLE);
}

static CONSOLE_SCREEN_BUFFER_INFO screen_state(void) {
    CONSOLE_SCREEN_BUFFER_INFO state = {0};
    CHECK(GetConsoleScreenBufferInfo(screen(), &state));
    return state;
}

static bool row_shows(short row, const wchar_t *text) {
    wchar_t cells[61] = L"";
    DWORD count;
    return ReadConsoleOutputCharacterW(screen(), cells, 60, (COORD){0, row}, &count) &&
           wcsstr(cells, text);
}

TEST(screen_progress_redraws_one_row) {
    _putenv("LC_ALL=C"); // for a bar of ASCII
    DWORD modes[2] = {0, 1};
    GetConsoleMode(screen(), &modes[0]);
    CONSOLE_SCREEN_BUFFER_INFO before = screen_state();
    short row = before.dwCursorPosition.Y;
    tk_context *own = tk_create(&(tk_context_desc){.threads = 1});
    tk_progress *progress = tk_progress_create(
        own, &(tk_progress_desc){.label = "эпоха", .total = 4, .interval = 1e-12});
    tk_progress_update(progress, 1, "a note");
    CHECK(row_shows(row, L"эпоха  #") && row_shows(row, L"#-") && row_shows(row, L"a note"));
    tk_progress_update(progress, 3, NULL);
    CHECK(row_shows(row, L"3/4") && !row_shows(row, L"note") && !row_shows(row, L"["));
    CHECK(screen_state().dwCursorPosition.Y == row);
    tk_print_line(own, "said");
    CHECK(row_shows(row, L"said    ") && !row_shows(row, L"#") && !row_shows(row, L"left"));
    tk_progress_finish(progress, NULL);
    tk_destroy(own);
    CHECK(screen_state().dwCursorPosition.Y == row + 2 &&
          screen_state().wAttributes == before.wAttributes);
    CHECK(GetConsoleMode(screen(), &modes[1]) && modes[0] == modes[1]);
}

static void press_ctrl_c(tk_state *state, void *user) {
    (void)state;
    (void)user;
    CHECK(GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0));
    Sleep(100);
}

TEST(screen_ctrl_c_saves_and_stops) {
    tk_trainer *trainer = run_in(tk, scratch_path("run"), "100000ep");
    SetConsoleCtrlHandler(NULL, FALSE);
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_AFTER_FORWARD, press_ctrl_c, .once = 2});
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_INTERRUPTED, "SIGINT came; saved");
    CHECK(exists(scratch_path("run/checkpoints/latest-rank0.safetensors")));
}

#endif

// The registry's entries for the loggers.
#pragma once

#include "callbacks/console_logger.h"
#include "callbacks/csv_logger.h"
#include "callbacks/file_logger.h"
#include "callbacks/in_memory_logger.h"
#include "callbacks/jsonl_logger.h"
#include "config/tables/entry.h"

static const tk_field tk__console_logger_fields[] = {
    TK_FIELD(tk_console_logger_desc, log_interval, TEXT, "how often to print; default 1ba"),
    TK_FIELD(tk_console_logger_desc, to_stdout, BOOL, "print to stdout, not stderr"),
    TK_END_FIELDS,
};

static const tk_field tk__log_file_fields[] = {
    TK_FIELD(tk_log_file_desc, filename, TEXT, "the log's path; default: under {run_name}/"),
    TK_FIELD(tk_log_file_desc, flush_interval, INT, "batches between writes; default 100"),
    TK_FIELD(tk_log_file_desc, overwrite, BOOL, "replace an existing log"),
    TK_END_FIELDS,
};

TK__MAKER(console_logger, tk_console_logger_desc)
TK__MAKER(file_logger, tk_log_file_desc)
TK__MAKER(csv_logger, tk_log_file_desc)
TK__MAKER(jsonl_logger, tk_log_file_desc)
TK__PLAIN_MAKER(in_memory_logger)

static TK__UNUSED const tk_registration tk__loggers_entries[] = {
    TK__ENTRY("logger", "ConsoleLogger|Console", console_logger, tk_console_logger_desc,
              tk__console_logger_fields, "prints the newest metrics at an interval", NULL),
    TK__ENTRY("logger", "FileLogger|File", file_logger, tk_log_file_desc, tk__log_file_fields,
              "writes a line of text for each record", NULL),
    TK__PLAIN_ENTRY("logger", "InMemoryLogger|InMemory", in_memory_logger,
                    "keeps the history of each metric"),
    TK__ENTRY("logger", "CSVLogger|CSV", csv_logger, tk_log_file_desc, tk__log_file_fields,
              "writes a row of metrics for each step", NULL),
    TK__ENTRY("logger", "JSONLLogger|JSONL", jsonl_logger, tk_log_file_desc, tk__log_file_fields,
              "writes a line of JSON for each step", NULL),
    TK__END_ENTRIES,
};

// Sends the MLflow records that a run left on the disk: build/send_logs out/mlflow [TRACKING_URI]
#include "trainkit.h"

#include <stdio.h>

int main(int argc, char **argv) {
    tk_flags_desc flags = {
        .about = "Sends the records in an MLflow logger's folder, by default to "
                 "MLFLOW_TRACKING_URI.",
        .usage = "FOLDER [TRACKING_URI]",
    };
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    if (!flags.words[0] || flags.words[2]) {
        fprintf(stderr, "%s: name one folder, and maybe a server (see --help)\n", argv[0]);
        return 2;
    }

    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk_send_mlflow_logs(tk, flags.words[0], flags.words[1]);
    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}

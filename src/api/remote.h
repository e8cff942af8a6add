// Files in buckets: "s3://bucket/key" on any S3 server, or "file://path". See docs/remote.md.
#pragma once

#include "api/callback.h"

/// How to reach an S3 server. A text that is left out comes from the variable beside it; the three
/// credentials come all from here or all from there.
typedef struct tk_bucket_desc {
    const char *endpoint; ///< AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL or S3_ENDPOINT_URL; default AWS
    const char *region;   ///< AWS_REGION or AWS_DEFAULT_REGION; default "us-east-1"
    const char *access_key_id;     ///< AWS_ACCESS_KEY_ID
    const char *secret_access_key; ///< AWS_SECRET_ACCESS_KEY
    const char *session_token;     ///< AWS_SESSION_TOKEN; optional
    int64_t part_size;             ///< a larger file goes in parts; 5 MiB to 5 GiB, default 64 MiB
    int num_attempts;              ///< for each request that meets a passing trouble; default 3
    double timeout;                ///< seconds that a request may go without progress; default 60
} tk_bucket_desc;

/// Copies a file to `uri`, and waits for that. What was there is replaced once the copy is whole.
TK_API void tk_upload_file(tk_context *tk, const char *path, const char *uri,
                           const tk_bucket_desc *desc);

/// The other way round. `path` is replaced only once all bytes have come.
TK_API void tk_download_file(tk_context *tk, const char *uri, const char *path,
                             const tk_bucket_desc *desc);

typedef struct tk_remote_uploader_desc {
    const char *bucket_uri; ///< "s3://bucket/prefix" or "file://folder"
    tk_bucket_desc bucket;
    /// A file's name below `bucket_uri`. The default is "{remote_file_name}", and any other ends
    /// in that. It stands for a name such as "RUN/checkpoints/ep1-ba9-rank0.safetensors".
    const char *file_path_format_string;
    int num_concurrent_uploads;        ///< default 1; at most 64
    bool overwrite;                    ///< replaces another run's objects; so does auto_resume
    const char *upload_staging_folder; ///< where files wait; default "{run_name}/uploads"
    int64_t max_staged_bytes;     ///< of files that only wait there; the oldest go; default 10 GiB
    tk_optional shutdown_timeout; ///< seconds that closing waits for uploads; default 60
} tk_remote_uploader_desc;

/// Uploads checkpoints and all other logged files in the background. A failure only warns, and
/// what was not sent is sent by the next run. If a tk_checkpoint_saver with `auto_resume` has no
/// checkpoint in its folder, it gets the bucket's latest; a bucket out of reach is then an error.
TK_API tk_callback *tk_remote_uploader(tk_context *tk, const tk_remote_uploader_desc *desc);

// The registry's entries for buckets.
#pragma once

#include "callbacks/services/remote_uploader.h"
#include "config/tables/entry.h"

// Credentials have no fields, since configs are printed, logged and shared.
#define TK__DESC tk_remote_uploader_desc
#define TK__BUCKET_FIELD(member, type, help)                                                       \
    TK__FIELD(#member, TK__DESC, bucket.member, TK_FIELD_##type, help, NULL, NULL, 0, 0)

static const tk_field tk__remote_uploader_fields[] = {
    TK_FIELD(TK__DESC, bucket_uri, TEXT, "s3://bucket/prefix or file://folder"),
    TK__BUCKET_FIELD(endpoint, TEXT, "an S3 server other than AWS"),
    TK__BUCKET_FIELD(region, TEXT, "default us-east-1"),
    TK__BUCKET_FIELD(part_size, INT64, "a larger file goes in parts; default 64 MiB"),
    TK__BUCKET_FIELD(num_attempts, INT, "for each request; default 3"),
    TK__BUCKET_FIELD(timeout, DOUBLE, "seconds that a request may stall; default 60"),
    TK_FIELD(TK__DESC, file_path_format_string, TEXT, "default {remote_file_name}"),
    TK_FIELD(TK__DESC, num_concurrent_uploads, INT, "default 1"),
    TK_FIELD(TK__DESC, overwrite, BOOL, "replace another run's objects"),
    TK_FIELD(TK__DESC, upload_staging_folder, TEXT, "default {run_name}/uploads"),
    TK_FIELD(TK__DESC, max_staged_bytes, INT64, "past this the oldest files go; default 10 GiB"),
    TK_FIELD(TK__DESC, shutdown_timeout, OPTIONAL, "seconds that closing waits; default 60"),
    TK_END_FIELDS,
};
#undef TK__DESC

TK__MAKER(remote_uploader, tk_remote_uploader_desc)

static TK__UNUSED const tk_registration tk__remote_entries[] = {
    TK__ENTRY("logger", "RemoteUploaderDownloader", remote_uploader, tk_remote_uploader_desc,
              tk__remote_uploader_fields, "uploads checkpoints and files, and resumes from them",
              "{\"bucket_uri\": \"file://.\", \"file_path_format_string\": "
              "\"bucket/{remote_file_name}\"}"),
    TK__END_ENTRIES,
};

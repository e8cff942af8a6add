// The one layer through which files and folders are reached. Each system has a form of it, with
// these names. Paths are UTF-8, and a call that fails leaves its cause in errno.
//
//   tk__fopen                  like fopen, but child processes do not inherit the file
//   tk__rename, tk__remove     as in POSIX: a file is replaced at once, an empty folder is removed
//   tk__seek, tk__tell         with offsets of 64 bits
//   tk__inspect                fills a tk__file_facts from a path, following links
//   tk__inspect_open           the same from an open file
//   tk__truncate               cuts a file that has no buffer, if TK__CAN_TRUNCATE
//   tk__sync, tk__sync_folder  wait for the disk
//   tk__is_locked_elsewhere    if not, the file is now locked until it is closed
//   tk__set_permissions        where there are any
//   tk__make_folder, tk__visit_folder, tk__current_folder, tk__measure_disk
//   tk__hard_link              refuses a symbolic link, which would dangle elsewhere
//   tk__symbolic_link          fails with ENOSYS where there are none
//   tk__map_pages              all of a file, for reading; or NULL
//   tk__unmap_pages, tk__discard_stdout
#pragma once

#include "base/system/environment.h"
#include "base/system/streams.h"

#include "base/system/none.h"
#include "base/system/posix.h"
#include "base/system/windows.h"

// What is used of kernel32.dll. Including windows.h would give the program its macros, or with
// WIN32_LEAN_AND_MEAN leave it short of them. These declarations agree with it to the letter, so it
// may come before or after. Its structs stay incomplete here, and twins stand in for them.
#pragma once

#include "base/platform.h"

#ifdef TK__WINDOWS

#include <fcntl.h>
#include <io.h>
#include <process.h>
#include <wchar.h>

#if defined(__MINGW32__) && !defined(_UCRT) && !__USE_MINGW_ANSI_STDIO
#error "trainkit.h needs C99's printf: do not set __USE_MINGW_ANSI_STDIO to 0"
#endif

typedef unsigned long tk__dword;
#ifdef _WIN64
typedef unsigned long long tk__pointer_bits;
#else
typedef unsigned long tk__pointer_bits;
#endif

#define TK__FOREVER 0xffffffffu
#define TK__UTF8_PAGE 65001

#ifdef __cplusplus
#define TK__WIN32(type) extern "C" __declspec(dllimport) type __stdcall
#else
#define TK__WIN32(type) __declspec(dllimport) type __stdcall
#endif

// NOLINTBEGIN(bugprone-reserved-identifier)
union _LARGE_INTEGER;
union _ULARGE_INTEGER;
struct _BY_HANDLE_FILE_INFORMATION;
struct _CONSOLE_SCREEN_BUFFER_INFO;
struct _FILETIME;
struct _OVERLAPPED;
struct _PROC_THREAD_ATTRIBUTE_LIST;
struct _PROCESS_INFORMATION;
struct _RTL_CONDITION_VARIABLE;
struct _RTL_SRWLOCK;
struct _SECURITY_ATTRIBUTES;
struct _STARTUPINFOW;
struct _SYSTEM_LOGICAL_PROCESSOR_INFORMATION;
struct _WIN32_FIND_DATAW;
// NOLINTEND(bugprone-reserved-identifier)

// clang-format off
TK__WIN32(tk__dword) GetLastError(void);
TK__WIN32(int) CloseHandle(void *);
TK__WIN32(int) MultiByteToWideChar(unsigned, tk__dword, const char *, int, wchar_t *, int);
TK__WIN32(int) WideCharToMultiByte(unsigned, tk__dword, const wchar_t *, int, char *, int,
                                   const char *, int *);
TK__WIN32(tk__dword) GetEnvironmentVariableW(const wchar_t *, wchar_t *, tk__dword);

TK__WIN32(void *) CreateFileW(const wchar_t *, tk__dword, tk__dword, struct _SECURITY_ATTRIBUTES *,
                              tk__dword, tk__dword, void *);
TK__WIN32(tk__dword) GetFullPathNameW(const wchar_t *, tk__dword, wchar_t *, wchar_t **);
TK__WIN32(tk__dword) GetFileAttributesW(const wchar_t *);
TK__WIN32(tk__dword) GetFileType(void *);
TK__WIN32(int) GetFileInformationByHandle(void *, struct _BY_HANDLE_FILE_INFORMATION *);
TK__WIN32(int) MoveFileExW(const wchar_t *, const wchar_t *, tk__dword);
TK__WIN32(int) DeleteFileW(const wchar_t *);
TK__WIN32(int) RemoveDirectoryW(const wchar_t *);
TK__WIN32(int) CreateDirectoryW(const wchar_t *, struct _SECURITY_ATTRIBUTES *);
TK__WIN32(int) CreateHardLinkW(const wchar_t *, const wchar_t *, struct _SECURITY_ATTRIBUTES *);
TK__WIN32(int) FlushFileBuffers(void *);
TK__WIN32(int) LockFile(void *, tk__dword, tk__dword, tk__dword, tk__dword);
TK__WIN32(void *) FindFirstFileW(const wchar_t *, struct _WIN32_FIND_DATAW *);
TK__WIN32(int) FindNextFileW(void *, struct _WIN32_FIND_DATAW *);
TK__WIN32(int) FindClose(void *);
TK__WIN32(int) GetDiskFreeSpaceExW(const wchar_t *, union _ULARGE_INTEGER *,
                                   union _ULARGE_INTEGER *, union _ULARGE_INTEGER *);
TK__WIN32(void *) CreateFileMappingW(void *, struct _SECURITY_ATTRIBUTES *, tk__dword, tk__dword,
                                     tk__dword, const wchar_t *);
TK__WIN32(void *) MapViewOfFile(void *, tk__dword, tk__dword, tk__dword, tk__pointer_bits);
TK__WIN32(int) UnmapViewOfFile(const void *);

TK__WIN32(int) QueryPerformanceCounter(union _LARGE_INTEGER *);
TK__WIN32(int) QueryPerformanceFrequency(union _LARGE_INTEGER *);
TK__WIN32(void) GetSystemTimePreciseAsFileTime(struct _FILETIME *);
TK__WIN32(int) GetProcessTimes(void *, struct _FILETIME *, struct _FILETIME *, struct _FILETIME *,
                               struct _FILETIME *);
TK__WIN32(void) Sleep(tk__dword);

#if !defined(_SYNCHAPI_H_) || _WIN32_WINNT < 0x0600 // some mingw-w64 has them without dllimport
TK__WIN32(void) AcquireSRWLockExclusive(struct _RTL_SRWLOCK *);
TK__WIN32(void) ReleaseSRWLockExclusive(struct _RTL_SRWLOCK *);
#endif
TK__WIN32(int) SleepConditionVariableSRW(struct _RTL_CONDITION_VARIABLE *, struct _RTL_SRWLOCK *,
                                         tk__dword, tk__dword);
TK__WIN32(void) WakeAllConditionVariable(struct _RTL_CONDITION_VARIABLE *);
TK__WIN32(int) SwitchToThread(void);
TK__WIN32(tk__dword) WaitForSingleObject(void *, tk__dword);
TK__WIN32(void *) GetCurrentProcess(void);
TK__WIN32(tk__dword) GetCurrentProcessId(void);
TK__WIN32(int) GetProcessAffinityMask(void *, tk__pointer_bits *, tk__pointer_bits *);
TK__WIN32(int) GetLogicalProcessorInformation(struct _SYSTEM_LOGICAL_PROCESSOR_INFORMATION *,
                                              tk__dword *);

TK__WIN32(int) GetConsoleScreenBufferInfo(void *, struct _CONSOLE_SCREEN_BUFFER_INFO *);
TK__WIN32(int) SetConsoleTextAttribute(void *, unsigned short);
TK__WIN32(int) WriteConsoleW(void *, const void *, tk__dword, tk__dword *, void *);

TK__WIN32(int) CreatePipe(void **, void **, struct _SECURITY_ATTRIBUTES *, tk__dword);
TK__WIN32(int) SetNamedPipeHandleState(void *, tk__dword *, tk__dword *, tk__dword *);
TK__WIN32(int) PeekNamedPipe(void *, void *, tk__dword, tk__dword *, tk__dword *, tk__dword *);
TK__WIN32(int) ReadFile(void *, void *, tk__dword, tk__dword *, struct _OVERLAPPED *);
TK__WIN32(int) WriteFile(void *, const void *, tk__dword, tk__dword *, struct _OVERLAPPED *);
TK__WIN32(int) SetHandleInformation(void *, tk__dword, tk__dword);
TK__WIN32(tk__dword) SearchPathW(const wchar_t *, const wchar_t *, const wchar_t *, tk__dword,
                                 wchar_t *, wchar_t **);
TK__WIN32(int) InitializeProcThreadAttributeList(struct _PROC_THREAD_ATTRIBUTE_LIST *, tk__dword,
                                                 tk__dword, tk__pointer_bits *);
TK__WIN32(int) UpdateProcThreadAttribute(struct _PROC_THREAD_ATTRIBUTE_LIST *, tk__dword,
                                         tk__pointer_bits, void *, tk__pointer_bits, void *,
                                         tk__pointer_bits *);
TK__WIN32(void) DeleteProcThreadAttributeList(struct _PROC_THREAD_ATTRIBUTE_LIST *);
TK__WIN32(int) CreateProcessW(const wchar_t *, wchar_t *, struct _SECURITY_ATTRIBUTES *,
                              struct _SECURITY_ATTRIBUTES *, int, tk__dword, void *,
                              const wchar_t *, struct _STARTUPINFOW *,
                              struct _PROCESS_INFORMATION *);
TK__WIN32(int) TerminateProcess(void *, unsigned);
TK__WIN32(int) GetExitCodeProcess(void *, tk__dword *);
// clang-format on

TK__PRIVATE bool tk__is_handle(const void *handle) {
    return handle && (intptr_t)handle != -1;
}

TK__PRIVATE void *tk__handle_of(FILE *file) {
    int descriptor = _fileno(file); // negative for the streams of a program without a console
    return descriptor < 0 ? NULL : (void *)_get_osfhandle(descriptor);
}

TK__PRIVATE int64_t tk__performance_count(void) {
    int64_t count = 0;
    QueryPerformanceCounter((union _LARGE_INTEGER *)&count);
    return count;
}

// Text that is not UTF-8 is taken to be in the system's code page, as main's arguments are. Returns
// the units written, or zero if they do not fit. A `size` of -1 takes in the closing zero.
TK__PRIVATE int tk__to_utf16(const char *text, int size, wchar_t *wide, int capacity) {
    const tk__dword refuses_invalid = 8;
    bool is_utf8 = MultiByteToWideChar(TK__UTF8_PAGE, refuses_invalid, text, size, NULL, 0) > 0;
    return MultiByteToWideChar(is_utf8 ? TK__UTF8_PAGE : 0, 0, text, size, wide, capacity);
}

TK__PRIVATE bool tk__from_utf16(const wchar_t *wide, char *text, size_t capacity) {
    return WideCharToMultiByte(TK__UTF8_PAGE, 0, wide, -1, text, (int)capacity, NULL, NULL) > 0;
}

#endif

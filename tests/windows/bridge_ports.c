// With BRIDGE_OWN_PORTS set, the bridge also stands in for completion ports. Those of Windows are in its kernel. Wine's
// cost each read two messages to its server process, which is more than a short read itself.
//
// Wine ends a file's read before it returns, and a thread collects the reads that it has started. So a port is a list.
#include <stdlib.h>
#include <string.h>
#include <windows.h>
#include <winternl.h>

enum { most_ended = 1024 };
static __thread OVERLAPPED* ended[most_ended];
static __thread int ended_count;

static BOOL WINAPI start_read(HANDLE file, void* into, DWORD size, DWORD* got, OVERLAPPED* place) {
  if (!place || place->hEvent) return ReadFile(file, into, size, got, place);
  if (ended_count == most_ended) abort();
  LARGE_INTEGER offset = {.u = {place->Offset, place->OffsetHigh}};
  place->Internal = STATUS_PENDING;  // It stays so if the read fails, which the program takes for a failure.
  NtReadFile(file, NULL, NULL, NULL, (IO_STATUS_BLOCK*)place, into, size, &offset, NULL);
  ended[ended_count++] = place;
  return TRUE;
}

static BOOL WINAPI collect(HANDLE port, OVERLAPPED_ENTRY* entries, ULONG room, ULONG* count, DWORD time, BOOL alert) {
  if (ended_count == 0) return GetQueuedCompletionStatusEx(port, entries, room, count, time, alert);
  for (*count = 0; *count < room && ended_count > 0; ++*count) {
    OVERLAPPED* place = ended[--ended_count];
    entries[*count] = (OVERLAPPED_ENTRY){.lpOverlapped = place, .dwNumberOfBytesTransferred = place->InternalHigh};
  }
  return TRUE;
}

static void replace_import(const char* name, void* function) {
  char* image = (char*)GetModuleHandleW(NULL);
  const IMAGE_OPTIONAL_HEADER* header = &RtlImageNtHeader((HMODULE)image)->OptionalHeader;
  const IMAGE_IMPORT_DESCRIPTOR* library =
      (void*)(image + header->DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress);
  for (; library->Name; ++library) {
    void** slot = (void**)(image + library->FirstThunk);
    for (const ULONGLONG* entry = (void*)(image + library->OriginalFirstThunk); *entry; ++entry, ++slot) {
      if (IMAGE_SNAP_BY_ORDINAL(*entry) || strcmp(image + *entry + sizeof(WORD), name) != 0) continue;
      DWORD before = 0;
      VirtualProtect(slot, sizeof *slot, PAGE_READWRITE, &before);
      *slot = function;
    }
  }
}

BOOL WINAPI DllMain(HINSTANCE self, DWORD reason, void* reserved) {
  if (reason == DLL_PROCESS_ATTACH && getenv("BRIDGE_OWN_PORTS")) {
    replace_import("ReadFile", start_read);
    replace_import("GetQueuedCompletionStatusEx", collect);
  }
  return TRUE;
}

// libc's functions that look at a file or a folder, so that a program sees its own changes.
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "write_guard/layer.h"
#include "write_guard/replace.h"

namespace pyrobust::write_guard {
namespace {

using Text = const char*;

Name here(Text path) { return {AT_FDCWD, path}; }

// The entries of an open folder that has a part in the layer.
struct Listing {
  std::atomic<DIR*> owner;
  char* entries;
  size_t size, room, at;
  bool is_whole;
};

Listing listings[256];

Listing* listing_of(DIR* owner) {
  for (Listing& listing : listings) {
    if (listing.owner.load(std::memory_order_relaxed) == owner) return &listing;
  }
  return nullptr;
}

bool append(const dirent64& entry, void* to) {
  Listing& listing = *static_cast<Listing*>(to);
  if (listing.size + sizeof entry > listing.room) {
    listing.room = 2 * listing.room + 16 * sizeof entry;
    void* larger = std::realloc(listing.entries, listing.room);
    if (!larger) return listing.is_whole = false;
    listing.entries = static_cast<char*>(larger);
  }
  std::memcpy(listing.entries + listing.size, &entry, entry.d_reclen);
  listing.size += entry.d_reclen;
  return true;
}

void forget(DIR* folder) {
  if (Listing* listing = folder ? listing_of(folder) : nullptr) {
    std::free(listing->entries);
    listing->owner = nullptr;
  }
}

long merge(DIR* folder) {
  Place place;
  find({dirfd(folder), "."}, true, place);
  if (is_bypassed() || place.error || place.state != State::kMerged) return 0;
  for (Listing& listing : listings) {
    if (DIR* nobody = nullptr; !listing.owner.compare_exchange_strong(nobody, folder)) continue;
    listing.entries = nullptr, listing.size = listing.room = listing.at = 0;
    listing.is_whole = true;
    const long error = list(place, append, &listing);
    return listing.is_whole ? error : -ENOMEM;
  }
  return -EMFILE;
}

DIR* merged(DIR* folder) {
  const long error = folder ? merge(folder) : 0;
  if (error) closedir(folder), errno = -error;
  return error ? nullptr : folder;
}

char* copy_out(const Path& path, char* buffer, size_t size) {
  const size_t needed = std::strlen(path.text()) + 1;
  if (size && size < needed) return errno = ERANGE, nullptr;
  if (!buffer) buffer = static_cast<char*>(std::malloc(size ? size : needed));
  return buffer ? static_cast<char*>(std::memcpy(buffer, path.text(), needed)) : nullptr;
}

}  // namespace

PYROBUST_REPLACE(int, fstatat, (int folder, Text path, struct stat* status, int flags)) {
  const ForReading file({folder, path}, !(flags & AT_SYMLINK_NOFOLLOW));
  const long error = sys(SYS_newfstatat, file.folder, file.path, status, flags);
  struct stat layer;  // Python lists a folder's modules again only if its time has changed
  if (!error && file.place.state == State::kMerged &&
      !status_of(in_layer(file.place.seen).text(), layer)) {
    status->st_mtim = layer.st_mtim;
  }
  return as_libc(error);
}
PYROBUST_REPLACE(int, stat, (Text path, struct stat* status)) {
  return replaced_fstatat(AT_FDCWD, path, status, 0);
}
PYROBUST_REPLACE(int, lstat, (Text path, struct stat* status)) {
  return replaced_fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
// What a program calls that was built against glibc before 2.33, as wheels are.
PYROBUST_REPLACE(int, __fxstatat, (int, int folder, Text path, struct stat* status, int flags)) {
  return replaced_fstatat(folder, path, status, flags);
}
PYROBUST_REPLACE(int, __xstat, (int, Text path, struct stat* status)) {
  return replaced_stat(path, status);
}
PYROBUST_REPLACE(int, __lxstat, (int, Text path, struct stat* status)) {
  return replaced_lstat(path, status);
}
PYROBUST_ALIAS(fstatat64, fstatat);
PYROBUST_ALIAS(stat64, stat);
PYROBUST_ALIAS(lstat64, lstat);
PYROBUST_ALIAS(__fxstatat64, __fxstatat);
PYROBUST_ALIAS(__xstat64, __xstat);
PYROBUST_ALIAS(__lxstat64, __lxstat);

PYROBUST_REPLACE(int, statx, (int folder, Text path, int flags, unsigned mask, void* status)) {
  const ForReading file({folder, path}, !(flags & AT_SYMLINK_NOFOLLOW));
  const auto next = PYROBUST_NEXT(statx);
  return next ? next(file.folder, file.path, flags, mask, status) : as_libc(-ENOSYS);
}

PYROBUST_REPLACE(int, faccessat, (int folder, Text path, int mode, int flags)) {
  const ForReading file({folder, path}, !(flags & AT_SYMLINK_NOFOLLOW));
  return PYROBUST_NEXT(faccessat)(file.folder, file.path, mode, flags);
}
PYROBUST_REPLACE(int, access, (Text path, int mode)) {
  return as_libc(sys(SYS_faccessat, AT_FDCWD, ForReading(here(path), true).path, mode));
}
PYROBUST_REPLACE(int, euidaccess, (Text path, int mode)) {
  return replaced_faccessat(AT_FDCWD, path, mode, AT_EACCESS);
}
PYROBUST_ALIAS(eaccess, euidaccess);

PYROBUST_REPLACE(ssize_t, readlinkat, (int folder, Text path, char* target, size_t size)) {
  const ForReading file({folder, path}, false);
  return as_libc(sys(SYS_readlinkat, file.folder, file.path, target, size));
}
PYROBUST_REPLACE(ssize_t, readlink, (Text path, char* target, size_t size)) {
  return replaced_readlinkat(AT_FDCWD, path, target, size);
}
PYROBUST_ALIAS(__readlink_chk, readlink);

PYROBUST_REPLACE(char*, realpath, (Text path, char* buffer)) {
  const ForReading file(here(path), true);
  if (file.place.is_plain) return PYROBUST_NEXT(realpath)(path, buffer);
  const long error = file.place.state == State::kMissing ? -ENOENT : file.place.error;
  return as_libc(error) ? nullptr : copy_out(file.place.seen, buffer, 0);
}
PYROBUST_REPLACE(char*, canonicalize_file_name, (Text path)) {
  return replaced_realpath(path, nullptr);
}
PYROBUST_ALIAS(__realpath_chk, realpath);

PYROBUST_REPLACE(int, chdir, (Text path)) {
  return as_libc(sys(SYS_chdir, ForReading(here(path), true).path));
}
PYROBUST_REPLACE(char*, getcwd, (char* buffer, size_t size)) {
  Path path;
  if (!path.read_working_folder() && leave_layer(path)) return copy_out(path, buffer, size);
  return PYROBUST_NEXT(getcwd)(buffer, size);
}
PYROBUST_ALIAS(__getcwd_chk, getcwd);

PYROBUST_REPLACE(int, statfs, (Text path, void* status)) {
  return as_libc(sys(SYS_statfs, ForReading(here(path), true).path, status));
}
PYROBUST_REPLACE(int, statvfs, (Text path, void* status)) {
  return PYROBUST_NEXT(statvfs)(ForReading(here(path), true).path, status);
}
PYROBUST_ALIAS(statfs64, statfs);
PYROBUST_ALIAS(statvfs64, statvfs);

PYROBUST_REPLACE(ssize_t, getxattr, (Text path, Text name, void* value, size_t size)) {
  return as_libc(sys(SYS_getxattr, ForReading(here(path), true).path, name, value, size));
}
PYROBUST_REPLACE(ssize_t, lgetxattr, (Text path, Text name, void* value, size_t size)) {
  return as_libc(sys(SYS_lgetxattr, ForReading(here(path), false).path, name, value, size));
}
PYROBUST_REPLACE(ssize_t, listxattr, (Text path, char* names, size_t size)) {
  return as_libc(sys(SYS_listxattr, ForReading(here(path), true).path, names, size));
}
PYROBUST_REPLACE(ssize_t, llistxattr, (Text path, char* names, size_t size)) {
  return as_libc(sys(SYS_llistxattr, ForReading(here(path), false).path, names, size));
}

PYROBUST_REPLACE(DIR*, opendir, (Text path)) {
  return merged(PYROBUST_NEXT(opendir)(ForReading(here(path), true).path));
}
PYROBUST_REPLACE(DIR*, fdopendir, (int folder)) { return merged(PYROBUST_NEXT(fdopendir)(folder)); }
PYROBUST_REPLACE(dirent64*, readdir, (DIR * folder)) {
  Listing* listing = listing_of(folder);
  if (!listing) return PYROBUST_NEXT(readdir)(folder);
  if (listing->at == listing->size) return nullptr;
  auto* entry = reinterpret_cast<dirent64*>(listing->entries + listing->at);
  listing->at += entry->d_reclen;
  return entry;
}
PYROBUST_ALIAS(readdir64, readdir);
PYROBUST_REPLACE(void, rewinddir, (DIR * folder)) {
  forget(folder);
  PYROBUST_NEXT(rewinddir)(folder);
  merge(folder);
}
PYROBUST_REPLACE(int, closedir, (DIR * folder)) {
  forget(folder);
  return PYROBUST_NEXT(closedir)(folder);
}

}  // namespace pyrobust::write_guard

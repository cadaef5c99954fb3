// A FUSE file system that treats names as APFS does: it keeps their spelling, and takes no notice of
// case or of how an accent is encoded. The only accent that it knows is that of é.
// It shows the current folder at the mount point.

#define _GNU_SOURCE
#define FUSE_USE_VERSION 31
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fuse.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define RESULT(call) ((call) < 0 ? -errno : 0)
#define REAL(path) real(path, (char[PATH_MAX]){0})

static int store;

static char *folded(const char *name, char *to) {
    for (char *next = to; *name; name++) {
        if (strncmp(name, "\xc3\xa9", 2) == 0) next = stpcpy(next, "e\xcc\x81"), name++;
        else *next++ = tolower((unsigned char)*name);
    }
    return to;
}

// The path as it is spelled in the store.
static char *real(const char *path, char *to) {
    char copy[PATH_MAX], *rest = strcpy(copy, path);
    strcpy(to, ".");
    for (char *name; (name = strtok_r(rest, "/", &rest));) {
        int fd = openat(store, to, O_DIRECTORY);
        DIR *folder = fd >= 0 && faccessat(fd, name, F_OK, AT_SYMLINK_NOFOLLOW) ? fdopendir(fd) : NULL;
        for (struct dirent *entry; folder && (entry = readdir(folder));) {
            if (strcmp(folded(entry->d_name, (char[512]){0}), folded(name, (char[2048]){0})) == 0) {
                name = entry->d_name;
                break;
            }
        }
        strcat(strcat(to, "/"), name);
        if (folder) closedir(folder);
        else if (fd >= 0) close(fd);
    }
    return to;
}

static void *start(struct fuse_conn_info *connection, struct fuse_config *config) {
    config->use_ino = config->hard_remove = config->nullpath_ok = 1;
    config->entry_timeout = config->attr_timeout = config->negative_timeout = 0;
    return NULL;
}

typedef struct fuse_file_info Open;

static int examine(const char *path, struct stat *stat, Open *file) {
    return RESULT(file ? fstat(file->fh, stat) : fstatat(store, REAL(path), stat, AT_SYMLINK_NOFOLLOW));
}

static int create(const char *path, mode_t mode, Open *file) {
    return RESULT((int)(file->fh = openat(store, REAL(path), file->flags, mode)));
}

static int list(const char *path, void *to, fuse_fill_dir_t add, off_t at, Open *file, enum fuse_readdir_flags flags) {
    DIR *folder = fdopendir(openat(file->fh, ".", O_DIRECTORY));
    for (struct dirent *it; folder && (it = readdir(folder));) {
        add(to, it->d_name, &(struct stat){.st_ino = it->d_ino, .st_mode = DTTOIF(it->d_type)}, 0, 0);
    }
    return folder ? closedir(folder) : -errno;
}

static int move(const char *from, const char *to, unsigned flags) {
    char *source = REAL(from), *target = REAL(to);
    // Only the spelling changes.
    if (strcmp(source, target) == 0) strcpy(strrchr(target, '/'), strrchr(to, '/'));
    return RESULT(renameat2(store, source, store, target, flags));
}

static int read_link(const char *path, char *to, size_t size) {
    return RESULT(readlinkat(store, REAL(path), memset(to, 0, size), size - 1));
}

static int set_mode(const char *path, mode_t mode, Open *file) {
    return RESULT(file ? fchmod(file->fh, mode) : fchmodat(store, REAL(path), mode, 0));
}

static int set_times(const char *path, const struct timespec times[2], Open *file) {
    return RESULT(file ? futimens(file->fh, times) : utimensat(store, REAL(path), times, AT_SYMLINK_NOFOLLOW));
}

static int open_it(const char *path, Open *file) { return create(path, 0, file); }
static int close_it(const char *path, Open *file) { return close(file->fh); }
static int read_it(const char *path, char *to, size_t size, off_t at, Open *file) { return pread(file->fh, to, size, at); }
static int write_it(const char *path, const char *from, size_t size, off_t at, Open *file) { return pwrite(file->fh, from, size, at); }
static int cut(const char *path, off_t size, Open *file) { return file ? RESULT(ftruncate(file->fh, size)) : -ENOSYS; }
static int make_folder(const char *path, mode_t mode) { return RESULT(mkdirat(store, REAL(path), mode)); }
static int remove_folder(const char *path) { return RESULT(unlinkat(store, REAL(path), AT_REMOVEDIR)); }
static int remove_file(const char *path) { return RESULT(unlinkat(store, REAL(path), 0)); }
static int make_symlink(const char *target, const char *path) { return RESULT(symlinkat(target, store, REAL(path))); }
static int make_link(const char *from, const char *to) { return RESULT(linkat(store, REAL(from), store, REAL(to), 0)); }

int main(int count, char **words) {
    store = open(".", O_DIRECTORY);
    struct fuse_operations operations = {
        .init = start, .getattr = examine, .create = create, .open = open_it, .release = close_it,
        .opendir = open_it, .releasedir = close_it, .readdir = list, .read = read_it, .write = write_it,
        .truncate = cut, .rename = move, .mkdir = make_folder, .rmdir = remove_folder, .unlink = remove_file,
        .symlink = make_symlink, .readlink = read_link, .link = make_link, .chmod = set_mode, .utimens = set_times,
    };
    return fuse_main(count, words, &operations, NULL);
}

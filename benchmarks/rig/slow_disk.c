/* Preloaded into a process, makes each of its syncs take SYNC_MS longer. */
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
    usleep(SYNC_MS * 1000);
    return syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    usleep(SYNC_MS * 1000);
    return syscall(SYS_fdatasync, file);
}

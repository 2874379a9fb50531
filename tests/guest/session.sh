# The guest's first process: sets the machine up, runs the command, and turns the machine off.
export PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/usr/sbin HOME=/root LANG=C.UTF-8
export SEGDBG_TEST_SLOWDOWN=10 PYTEST_TIMEOUT=1800

attach() { mkdir -p "$3" && busybox mount -t "$@"; }
attach devtmpfs none /dev
attach devpts none /dev/pts
attach tmpfs none /dev/shm
attach proc none /proc
attach sysfs none /sys
attach cgroup2 none /sys/fs/cgroup
attach ext4 "$(busybox findfs LABEL=src)" /src
attach 9p out /out -o trans=virtio,msize=262144
attach 9p compiled /var/cache/compiled -o trans=virtio,msize=262144
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
hostname guest
busybox ip link set lo up
mkdir -p /usr/local/bin
for name in cc gcc g++; do install /run/session/caching_compiler.py /usr/local/bin/$name; done

cd /src
mkdir /sys/fs/cgroup/command
# Whatever the command leaves running holds the pipe open, so it is ended.
{
    (
        echo 0 >/sys/fs/cgroup/command/cgroup.procs
        exec setsid -w sh /run/session/command </dev/null 2>&1
    )
    echo $? >/run/session/status
    echo 1 >/sys/fs/cgroup/command/cgroup.kill
} | cat >"$(echo /dev/vport*)"
busybox poweroff -f

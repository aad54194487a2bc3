#!/usr/bin/env bash
# Runs a command on a SLURM of one node: sudo tests/one_node_slurm.sh COMMAND...
# It needs Debian's slurm-wlm and munge. The daemons get a network and process ids of their own, so
# that nothing outside can reach them, and they end with the command.
set -euo pipefail
if [ $$ != 1 ]; then
    exec unshare --net --uts --pid --fork --mount-proc --kill-child bash "$0" "$@"
fi

hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # With only 127.0.0.1, getaddrinfo thinks that there is no IPv4.

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
chmod 755 "$home"
mungekey --create --keyfile="$home/key"
munged --key-file="$home/key" --socket="$home/munge" --pid-file="$home/munge.pid" \
    --log-file="$home/munge.log" --seed-file="$home/seed"

export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=one
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$home/munge,cred_expire=10
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1
DefMemPerCPU=100
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost CPUs=2 RealMemory=4000
PartitionName=main Nodes=localhost Default=YES PriorityTier=1
PartitionName=graceful Nodes=localhost PriorityTier=1 PreemptMode=CANCEL GraceTime=60
PartitionName=urgent Nodes=localhost PriorityTier=2
END
slurmctld
slurmd

for _ in $(seq 60); do
    if [ "$(sinfo --noheader --partition=main --format=%t)" = idle ]; then
        "$@"
        exit
    fi
    sleep 1
done
cat "$home"/*.log
exit 1

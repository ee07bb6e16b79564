#!/bin/sh
# Writes a script that asks topocast for a new topology file, and has Slurm run it when a node goes up or down.
# A config with a `slurm` sink needs none of this: its `slurm` source notices those events, and more.
set -eu

usage() {
    cat <<EOF
Usage: $0 -p PROVIDER [-c PATH] [-s PATH]
  -p PROVIDER  $providers
  -c PATH      the topology file (default: topology.conf beside \$SLURM_CONF)
  -s PATH      the script to write (default: update-topology-config.sh)
  -h           show this help
EOF
}

refuse() {
    printf 'error: %s\n' "$1" >&2
    usage >&2
    exit 1
}

absolute() {
    case $1 in
        /*) printf '%s' "$1" ;;
        *) printf '%s/%s' "$PWD" "${1#./}" ;;
    esac
}

providers='aws, gcp, oci, nebius, netq, nscale, lambdai or infiniband-bm'
provider='' file='' script=update-topology-config.sh
while getopts ':p:c:s:h' flag; do
    case $flag in
        p) provider=$OPTARG ;;
        c) file=$OPTARG ;;
        s) script=$OPTARG ;;
        h) usage; exit 0 ;;
        :) refuse "-$OPTARG needs a value" ;;
        *) refuse "there is no flag -$OPTARG" ;;
    esac
done
[ "$OPTIND" -gt $# ] || refuse 'only flags are expected'

case $provider in
    aws | gcp | oci | nebius | netq | nscale | lambdai | infiniband-bm) ;;
    *) refuse "-p must be $providers" ;;
esac
if [ -z "$file" ]; then
    [ -n "${SLURM_CONF:-}" ] || refuse 'give -c, or set SLURM_CONF'
    file=$(dirname -- "$SLURM_CONF")/topology.conf
fi
case $file$script in
    *[[:cntrl:]]*) refuse 'a path must not hold control characters' ;;
esac
file=$(absolute "$file") script=$(absolute "$script")
[ "$(id -u)" -eq 0 ] || refuse 'run this as root, so that it can set the trigger as user slurm'

json_path=$(printf '%s' "$file" | sed 's/[\\"]/\\&/g')
cat >"$script" <<EOF
#!/bin/sh
# Slurm gives a trigger's program almost no environment.
PATH=\$PATH:/usr/local/bin:/usr/bin:/bin
curl --silent --show-error --fail --max-time 30 -X POST -H 'Content-Type: application/json' \\
    --data-binary @- http://localhost:49021/v1/generate <<'BODY'
{"provider": {"name": "$provider"}, "engine": {"name": "slurm", "params": {"topologyConfigPath": "$json_path", "reconfigure": true}}}
BODY
EOF
chmod 755 "$script"

runuser -u slurm -- strigger --set --node --down --up --flags=perm --program="$script"
echo "Slurm now runs $script when a node goes up or down."

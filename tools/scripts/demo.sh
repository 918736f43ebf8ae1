#!/bin/bash
# Two ranks whose kernels post WQEs on the daemon's queues: puts, then MoE. Run under `epctl run`.
set -euo pipefail
bin=${1:?usage: epctl run --private -- demo.sh PREFIX}/bin
results=$(mktemp)
trap 'rm -f "$results"' EXIT

count_busy_queues() {
	awk 'NR == 1 { for (i = 1; i <= NF; i++) if ($i == "COMPLETED") column = i; next }
		column && $column + 0 > 0 { busy++ }
		END { print busy + 0 }'
}

# The queues go with the job, so look while it runs: once each rank has completed something.
show_queues_during() {
	local queues
	while kill -0 "$1" 2>/dev/null; do
		queues=$("$bin/epctl" queues) || return 1
		if [ "$(count_busy_queues <<<"$queues")" -ge 2 ]; then
			printf '\n$ epctl queues\n%s\n\n' "$queues"
			return 0
		fi
		sleep 0.05
	done
	return 1
}

echo "Two ranks' kernels are posting WQEs on queues that a private epd owns."
status=0
# A GPU's start-up counts towards the run's length, and can leave no time to look.
for seconds in 2 8 32; do
	"$bin/epbench" put --ranks 2 --path soft --size 4K --seconds "$seconds" >"$results" &
	bench=$!
	shown=true
	show_queues_during "$bench" || shown=false
	wait "$bench" || status=$?
	if "$shown" || [ "$status" -ne 0 ]; then
		break
	fi
done
cat "$results"
[ "$status" -eq 0 ] || exit "$status"

printf '\nTwo ranks dispatch tokens to experts through such queues, and combine the results.\n'
"$bin/epbench" moe --ranks 2 --path soft --tokens 16 --hidden 512 --experts 16 --topk 4

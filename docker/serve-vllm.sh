#!/bin/sh
# Runs `vllm serve` on BASE_MODEL_ID, with the arguments of this script as its options.
model=${BASE_MODEL_ID:-}
if [ -z "$model" ]; then
    # Given no model, vLLM would download and serve a default of its own.
    echo "The vllm profile needs a model. Set BASE_MODEL_ID in .env." >&2
    exit 1
fi

# Workup writes a Hub revision as id@revision, and vLLM takes it as an option.
if [ ! -d "$model" ] && [ "${model#*@}" != "$model" ]; then
    set -- --revision "${model#*@}" --code-revision "${model#*@}" "$@"
    model=${model%%@*}
fi
exec vllm serve "$model" "$@"

#!/usr/bin/env bash
# The steps of action.yml. Inputs come as variables, so that none is ever read as shell text.
set -euo pipefail
home=$RUNNER_TEMP/imglint
export IMGLINT_CACHE_DIR=$home/cache

case $1 in
setup)
    mkdir -p "$home/reports" "$IMGLINT_CACHE_DIR/layers"
    cd "$GITHUB_ACTION_PATH"
    source=$(find Cargo.lock rules src templates -type f -exec shasum {} + | sort | shasum)
    printf 'source=%s\nreports=%s\n' "${source%% *}" "$home/reports" >> "$GITHUB_OUTPUT"
    case ${CACHE:-auto}:${IS_PRIVATE:-} in
    true:true | auto:true) keeps=true ;;
    true:*)
        keeps=true
        echo "::warning title=imglint::Whoever can open a pull request can read the cache, with the images' scripts and config files."
        ;;
    auto:*)
        keeps=false
        echo "The layer indexes are not cached, since this repository may be public. For public images, set cache: true."
        ;;
    false:*) keeps=false ;;
    *)
        echo "::error title=imglint::cache must be true, false or auto"
        exit 2
        ;;
    esac
    echo "keeps-index=$keeps" >> "$GITHUB_OUTPUT"
    ;;
install)
    cargo install --locked --path "$GITHUB_ACTION_PATH" --root "$home"
    ;;
lint)
    options=(--format github --format "markdown=$home/reports/imglint.md")
    for format in sarif json html; do options+=(--format "$format=$home/reports/imglint.$format"); done
    read -r -d '' -a images <<< "$IMAGE" || true
    read -r -d '' -a places <<< "$TARGET" || true
    for place in ${places[@]+"${places[@]}"}; do options+=(--target "$place"); done
    if [[ $DOCKERFILE ]]; then options+=(--dockerfile "$DOCKERFILE"); fi
    if [[ $FAIL_ON ]]; then options+=(--fail-on "$FAIL_ON"); fi
    while read -r word; do if [[ $word ]]; then options+=("$word"); fi; done <<< "$ARGS"

    status=0
    rm -f "$home"/reports/imglint.*
    "$home/bin/imglint" lint "${options[@]}" -- "${images[@]}" || status=$?
    if [[ -f $home/reports/imglint.md ]]; then cat "$home/reports/imglint.md" >> "$GITHUB_STEP_SUMMARY"; fi
    "$home/bin/imglint" cache prune --max-size 2000 > /dev/null
    index=$(cd "$IMGLINT_CACHE_DIR/layers" && find . -type f -exec wc -c {} + | sort | shasum)
    echo "index=${index%% *}" >> "$GITHUB_OUTPUT"
    exit $status
    ;;
esac

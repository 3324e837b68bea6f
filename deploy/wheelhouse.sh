#!/bin/bash
# Collect all that a Jetson with no network needs. Run it on any Linux machine with Python, pip and uv.
#
#   deploy/wheelhouse.sh 6|7 FOLDER [--arch aarch64|x86_64] [--forecast] [--resolve-only]
#
# Copy FOLDER to the board and run FOLDER/deploy/install.sh there.
# --forecast adds ONNX Runtime, which only a forecaster in an older bundle needs.
# --resolve-only writes only FOLDER/requirements.txt, which shows that every dependency has a wheel.
# shellcheck source=deploy/common.sh
source "$(dirname "$0")/common.sh"

[[ ${1:-} != --help ]] || usage 0
(($# >= 2)) || usage 2
choose_jetpack "$1"
folder=$2 arch=aarch64 download=true extras=(--extra cuda --extra signing)
shift 2
while (($#)); do
    case $1 in
    --arch) arch=${2:?--arch needs a value} && shift ;;
    --forecast) extras+=(--extra forecast) ;;
    --resolve-only) download=false ;;
    *) usage 2 ;;
    esac
    shift
done
command -v uv >/dev/null || die "This needs uv. Run: pip install uv"
[[ ! -e $folder || -z $(ls -A "$folder") ]] || die "$folder is not empty. Name a new folder."
mkdir -p "$folder"

# uv resolves, because pip would judge each dependency's markers by this machine's Python and not the board's.
uv pip compile --quiet "$root/pyproject.toml" "${extras[@]}" --constraint "$constraints" \
    --python-version "$python_version" --python-platform "$arch-manylinux_2_$glibc_minor" --only-binary :all: \
    --generate-hashes --no-header --no-annotate --output-file "$folder/requirements.txt"
$download || exit 0

platforms=(--platform "manylinux2014_$arch")
for minor in $(seq 17 "$glibc_minor"); do platforms+=(--platform "manylinux_2_${minor}_$arch"); done
python3 -m pip download --quiet --no-deps --only-binary :all: --python-version "$python_version" "${platforms[@]}" \
    --requirement "$folder/requirements.txt" --dest "$folder/wheels"
uv build --quiet --wheel "$root" --out-dir "$folder/wheels"
cp -R "$deploy" "$folder/deploy"
echo "Wrote $folder ($(du -sh "$folder" | cut -f1)). On the board, run: sudo $(basename "$folder")/deploy/install.sh"

#!/bin/bash
# Install the flight side of mtl-fno on a Jetson. From a wheelhouse it needs no network.
#
#   sudo deploy/install.sh [--jetpack 6|7] [--prefix /opt/mtl-fno] [--forecast | --onnxruntime-gpu WHEEL] [--no-service]
#
# --jetpack          Default: what /etc/nv_tegra_release says.
# --forecast         Add ONNX Runtime, for a forecaster in an older bundle. A wheelhouse must be made with it too.
# --onnxruntime-gpu  Install this wheel in its place, for the ort-cuda backend.
# --no-service       Make only the Python environment: no user, unit or command in /usr/local/bin.
#
# With $DESTDIR, system files are read and written below that folder, and no user is made.
# shellcheck source=deploy/common.sh
source "$(dirname "$0")/common.sh"
umask 022

jetpack='' prefix=/opt/mtl-fno gpu_wheel='' forecast='' service=true system=${DESTDIR:-}
while (($#)); do
    case $1 in
    --jetpack) jetpack=${2:?--jetpack needs a value} && shift ;;
    --prefix) prefix=${2:?--prefix needs a value} && shift ;;
    --onnxruntime-gpu) gpu_wheel=${2:?--onnxruntime-gpu needs a value} && shift ;;
    --forecast) forecast=,forecast ;;
    --no-service) service=false ;;
    --help) usage 0 ;;
    *) usage 2 ;;
    esac
    shift
done

detect_jetpack() {
    local file=$system/etc/nv_tegra_release pattern='R([0-9]+) \(release\), REVISION: ([0-9]+)'
    [[ -f $file && $(<"$file") =~ $pattern ]] || die "$file names no Jetson release. Pass --jetpack 6 or 7."
    local release=${BASH_REMATCH[1]} revision=${BASH_REMATCH[2]}
    ((release > 36 || (release == 36 && revision >= 4))) ||
        die "This is Jetson Linux $release.$revision, and mtl-fno needs 36.4 (JetPack 6.1) or later. Upgrade JetPack."
    jetpack=$((release > 36 ? 7 : 6))
}

install_packages() {
    local pip=("$prefix/venv/bin/python" -m pip --quiet --disable-pip-version-check)
    "$python" -m venv "$prefix/venv" || die "Could not make $prefix/venv. Use sudo, and: apt install python3-venv"
    # The two ONNX Runtimes own the same files, so neither may be removed or added beside the other.
    if compgen -G "$packages/onnxruntime_gpu-*" >/dev/null; then "${pip[@]}" uninstall -y onnxruntime-gpu onnxruntime; fi
    if [[ -d $root/wheels ]]; then
        "${pip[@]}" install --no-index --no-deps --find-links "$root/wheels" --requirement "$root/requirements.txt"
        "${pip[@]}" install --no-index --no-deps --force-reinstall "$root"/wheels/mtl_fno-*.whl
    else
        "${pip[@]}" install --constraint "$constraints" "${root}[cuda,signing$forecast]"
    fi
    if [[ $gpu_wheel ]]; then
        if compgen -G "$packages/onnxruntime-*" >/dev/null; then "${pip[@]}" uninstall -y onnxruntime; fi
        "${pip[@]}" install --no-index --no-deps "$gpu_wheel"
    fi
    "$prefix/venv/bin/python" -I -c 'import llvmlite.binding, runtime'
}

# TensorRT comes from apt. It alone is linked in, so that no other system package can change the flight install.
link_tensorrt() {
    local found
    found=$("$python" -I -c 'import importlib.util as u; print(getattr(u.find_spec("tensorrt"), "origin", None) or "")')
    if [[ $found ]]; then
        ln -sfn -t "$packages" "$(dirname "$(dirname "$found")")"/tensorrt*
        "$prefix/venv/bin/python" -I -c 'import tensorrt' ||
            echo "TensorRT does not load. For the tensorrt backend on JetPack 6: apt install nvidia-l4t-dla-compiler"
    else
        echo "TensorRT was not found. For the tensorrt backend: apt install python3-libnvinfer nvidia-l4t-dla-compiler, then run this again."
    fi
}

install_service() {
    mkdir -p "$system"/{etc/systemd/system,usr/local/bin,var/lib/mtl-fno/engines}
    sed "s|/opt/mtl-fno|$prefix|" "$deploy/mtl-fno.service" >"$system/etc/systemd/system/mtl-fno.service"
    sed "s|/opt/mtl-fno|$prefix|" "$deploy/mtl-fno" >"$system/usr/local/bin/mtl-fno"
    chmod 755 "$system/usr/local/bin/mtl-fno"
    chmod 750 "$system/var/lib/mtl-fno"
    [[ -z $system ]] || return 0
    getent passwd mtl-fno >/dev/null || useradd --system --user-group --no-create-home --shell /usr/sbin/nologin mtl-fno
    for group in video render; do # they own the GPU's device files
        if getent group $group >/dev/null; then usermod --append --groups $group mtl-fno; fi
    done
    chgrp mtl-fno /var/lib/mtl-fno
    systemctl daemon-reload
    systemctl try-restart mtl-fno
}

[[ $jetpack ]] || detect_jetpack
choose_jetpack "$jetpack"
[[ $prefix =~ ^/[A-Za-z0-9._/-]+$ ]] || die "--prefix must be an absolute path of letters, digits and ._-, got '$prefix'."
[[ -z $gpu_wheel || -f $gpu_wheel ]] || die "$gpu_wheel is not a file. Download the wheel for this JetPack first."
! $service || [[ $system ]] || ((EUID == 0)) || die "Installing the service needs root. Use sudo, or pass --no-service."
[[ -z $forecast || ! -d $root/wheels ]] || grep -q ^onnxruntime "$root/requirements.txt" ||
    die "This wheelhouse has no ONNX Runtime. Make it again with --forecast."
python=$(command -v "python$python_version") || die "JetPack $jetpack has python$python_version, and this machine does not."
packages=$prefix/venv/lib/python$python_version/site-packages

install_packages
link_tensorrt
echo "Installed $prefix/venv/bin/mtl-fno for JetPack $jetpack."
if $service; then
    install_service
    echo "Next: install -m 644 YOUR.bundle /var/lib/mtl-fno/model.bundle && systemctl enable --now mtl-fno"
fi

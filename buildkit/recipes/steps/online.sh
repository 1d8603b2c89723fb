# Run a command with the build's secrets: a private CA, proxies and mirrors. None of it touches a layer.
set -eu
if [ -s /run/secrets/env ]; then . /run/secrets/env; fi
if [ -s /run/secrets/ca ]; then
  { cat /etc/ssl/certs/ca-certificates.crt 2>/dev/null || true; cat /run/secrets/ca; } >/dev/shm/ca.crt
  echo 'Acquire::https::CAInfo "/dev/shm/ca.crt";' >/dev/shm/apt.conf
  export SSL_CERT_FILE=/dev/shm/ca.crt PIP_CERT=/dev/shm/ca.crt APT_CONFIG=/dev/shm/apt.conf
fi
export DEBIAN_FRONTEND=noninteractive
exec "$@"

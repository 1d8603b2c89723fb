# Start one Kubernetes node in this privileged container, and end when any of its programs does.
# The files that lie beside this one are in /etc/node. All state is in /var/lib/node, which is a volume.
set -euo pipefail
address=10.200.0.1
mkdir -p /var/lib/node/logs
cd /var/lib/node

run() {
  { "$@" >"logs/$1.log" 2>&1 || true; echo "$1 ended: $(tail -n 2 "logs/$1.log")"; kill $$; } &
}

# On cgroup v2, a group that holds processes cannot hand its controllers down, and no Pod would get its limits.
delegate_cgroups() {
  local root=/sys/fs/cgroup
  [ -e $root/cgroup.controllers ] || return 0
  mkdir -p $root/node
  for _ in $(seq 20); do # a `docker exec` may enter the root group between the two steps
    xargs -r -n 1 <$root/cgroup.procs >$root/node/cgroup.procs 2>/dev/null || true
    if sed 's/[^ ]\+/+&/g' $root/cgroup.controllers >$root/cgroup.subtree_control; then return 0; fi
  done
  echo "the cgroup controllers cannot be delegated"
  return 1
}

make_network() {
  ip route flush exact 0.0.0.0/0
  ip link add node0 type bridge
  ip address add $address/24 dev node0
  ip link set node0 up
  ip route add 10.96.0.0/16 dev node0 src $address
  echo 1 >/proc/sys/net/ipv4/ip_forward
  mkdir -p /etc/cni/net.d
  cp /etc/node/pods.conflist /etc/cni/net.d/
}

make_credentials() {
  local token names="DNS:kubernetes,DNS:kubernetes.default,DNS:kubernetes.default.svc,IP:10.96.0.1,IP:$address"
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=kubernetes -keyout key.pem -out certificate.pem \
    -addext "subjectAltName=$names" -addext keyUsage=digitalSignature,keyEncipherment,keyCertSign 2>/dev/null
  token=$(openssl rand -hex 16)
  echo "$token,admin,1,system:masters" >tokens.csv
  {
    kubectl config set-cluster node --server=https://$address:6443 --certificate-authority=certificate.pem --embed-certs
    kubectl config set-credentials admin --token="$token"
    kubectl config set-context node --cluster=node --user=admin
    kubectl config use-context node
  } >/dev/null
}

# Every Pod starts with a container that only sleeps. No registry can be reached, so its image is made here.
import_pause_image() {
  mkdir pause
  tar -C /usr/bin --dereference -cf pause/layer.tar catatonit
  printf '{"architecture": "%s", "os": "linux", "config": {"Entrypoint": ["/catatonit", "-P"]},
    "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$(sha256sum <pause/layer.tar | cut -c 1-64)" >pause/config.json
  echo '[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": ["ray-buildkit.invalid/pause:1"]}]' \
    >pause/manifest.json
  tar -C pause -c config.json layer.tar manifest.json | ctr --namespace k8s.io images import - >/dev/null
}

delegate_cgroups
mount --make-rshared /
[ -e /dev/kmsg ] || ln -s /dev/null /dev/kmsg
make_network
run containerd --config /etc/node/containerd.toml
ETCD_UNSUPPORTED_ARCH=arm64 run etcd --data-dir etcd --unsafe-no-fsync
make_credentials
run kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$address \
  --tls-cert-file=certificate.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv \
  --authorization-mode=RBAC --allow-privileged --service-cluster-ip-range=10.96.0.0/16 \
  --service-account-key-file=key.pem --service-account-signing-key-file=key.pem \
  --service-account-issuer=https://kubernetes.default.svc --kubelet-preferred-address-types=InternalIP \
  --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true
import_pause_image
until kubectl get --raw /readyz >/dev/null 2>&1; do sleep 0.5; done
kubectl create --filename /etc/node/small-requests.yaml >/dev/null

run kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false \
  --service-account-private-key-file=key.pem --root-ca-file=certificate.pem
run kube-scheduler --kubeconfig=kubeconfig --leader-elect=false
# With masquerading, Services work also where the kernel does not show bridged traffic to iptables.
run kube-proxy --kubeconfig=kubeconfig --hostname-override=node --proxy-mode=iptables --masquerade-all \
  --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
run coredns -conf /etc/node/Corefile
run kubelet --config /etc/node/kubelet.yaml --kubeconfig kubeconfig --root-dir "$PWD/kubelet" \
  --node-ip $address --hostname-override node
until kubectl wait --for condition=Ready node/node >/dev/null 2>&1; do sleep 0.5; done
echo "The node is ready."
wait

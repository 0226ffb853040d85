# The launch template's settings are laid over these.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# As nodeadm sets them.
clusterDomain: cluster.local
protectKernelDefaults: true
serializeImagePulls: false
evictionHard: {memory.available: 100Mi, nodefs.available: 10%, nodefs.inodesFree: 5%}
# For a node that is a set of namespaces.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0

resource "aws_eks_cluster" "gpu_dev_cluster" {
  name     = "${local.p}-cluster"
  version  = "1.33"
  role_arn = aws_iam_role.eks_cluster_role.arn
  vpc_config {
    subnet_ids              = concat(local.public, local.private)
    security_group_ids      = [aws_security_group.eks_control_plane_sg.id]
    endpoint_private_access = true
  }
}

resource "aws_eks_addon" "vpc_cni" {
  cluster_name = aws_eks_cluster.gpu_dev_cluster.name
  addon_name   = "vpc-cni"
}

resource "aws_eks_addon" "ebs_csi_driver" {
  cluster_name = aws_eks_cluster.gpu_dev_cluster.name
  addon_name   = "aws-ebs-csi-driver"
}

data "aws_ssm_parameter" "ami" {
  name = "/aws/service/eks/optimized-ami/1.33/amazon-linux-2023/x86_64/standard/recommended/image_id"
}

locals {
  pools = {
    t4       = { type = "t4", instance = "g4dn.12xlarge", min = 1, max = 1, subnets = [local.public[0]], market = null, block = null, labels = "" }
    h100-cr1 = { type = "h100", instance = "p5.48xlarge", min = 1, max = 1, subnets = [local.private[1]], market = "capacity-block", block = "cr-0123456789abcdef0", labels = "" }
    h100-mig = { type = "h100", instance = "p5.48xlarge", min = 0, max = 0, subnets = [local.private[1]], market = null, block = null, labels = ",nvidia.com/mig.config=all-balanced" }
    cpu-spot = { type = "cpu-spot", instance = "c6id.2xlarge", min = 0, max = 2, subnets = local.public, market = "spot", block = null, labels = "" }
    # Labelled with its name, and launching other instance types than its template's.
    cpu-az2 = { type = "cpu-az2", instance = "c7i.4xlarge", min = 1, max = 1, subnets = [local.public[1]], market = null, block = null, labels = "" }
    trn     = { type = "h100", instance = "trn1.2xlarge", min = 0, max = 0, subnets = local.public, market = null, block = null, labels = "" }
  }
  mixed = { cpu-az2 = ["c7i.8xlarge", "c6i.8xlarge"] }
}

resource "aws_placement_group" "gpu_dev_pg" {
  for_each = toset(["t4"])
  name     = "${local.w}-gpu-${each.key}-cluster"
  strategy = "cluster"
}

resource "aws_launch_template" "gpu_dev_launch_template" {
  for_each      = local.pools
  name_prefix   = "${local.p}-gpu-${each.key}-"
  image_id      = data.aws_ssm_parameter.ami.insecure_value
  instance_type = each.value.instance
  user_data = base64encode(templatefile("node.mime", {
    cluster = aws_eks_cluster.gpu_dev_cluster
    labels  = "NodeType=gpu,GpuType=${each.value.type}${each.value.labels}"
    secret  = var.secret
  }))
  iam_instance_profile {
    name = aws_iam_instance_profile.eks_node_instance_profile.name
  }
  network_interfaces {
    security_groups = [aws_security_group.gpu_dev_sg.id]
  }
  block_device_mappings {
    device_name = "/dev/xvda"
    ebs {
      volume_size = 4096
    }
  }
  dynamic "placement" {
    for_each = each.key == "t4" ? [aws_placement_group.gpu_dev_pg["t4"].name] : []
    content {
      group_name = placement.value
    }
  }
  dynamic "instance_market_options" {
    for_each = compact([each.value.market])
    content {
      market_type = instance_market_options.value
    }
  }
  dynamic "capacity_reservation_specification" {
    for_each = compact([each.value.block])
    content {
      capacity_reservation_target {
        capacity_reservation_id = capacity_reservation_specification.value
      }
    }
  }
}

resource "aws_autoscaling_group" "gpu_dev_nodes" {
  for_each                  = local.pools
  name                      = "${local.p}-gpu-nodes-${each.key}"
  min_size                  = each.value.min
  max_size                  = each.value.max
  vpc_zone_identifier       = each.value.subnets
  wait_for_capacity_timeout = "0"
  dynamic "launch_template" {
    for_each = can(local.mixed[each.key]) ? [] : [each.key]
    content {
      id      = aws_launch_template.gpu_dev_launch_template[each.key].id
      version = "$Latest"
    }
  }
  dynamic "mixed_instances_policy" {
    for_each = can(local.mixed[each.key]) ? [each.key] : []
    content {
      launch_template {
        launch_template_specification {
          launch_template_id = aws_launch_template.gpu_dev_launch_template[each.key].id
          version            = "$Latest"
        }
        dynamic "override" {
          for_each = local.mixed[each.key]
          content {
            instance_type = override.value
          }
        }
      }
    }
  }
  instance_refresh {
    strategy = "Rolling"
    preferences {
      min_healthy_percentage = 0
    }
  }
  dynamic "tag" {
    for_each = { GpuType = each.value.type, "kubernetes.io/cluster/${local.p}-cluster" = "owned" }
    content {
      key                 = tag.key
      value               = tag.value
      propagate_at_launch = true
    }
  }
}

resource "aws_launch_template" "cpu_launch_template" {
  name_prefix   = "${local.p}-cpu-"
  image_id      = data.aws_ssm_parameter.ami.insecure_value
  instance_type = "c5.4xlarge"
}

resource "aws_autoscaling_group" "cpu_nodes" {
  name                      = "${local.p}-cpu-nodes"
  min_size                  = 1
  max_size                  = 4
  vpc_zone_identifier       = local.public
  wait_for_capacity_timeout = "0"
  launch_template {
    id      = aws_launch_template.cpu_launch_template.id
    version = "$Latest"
  }
}

resource "kubernetes_namespace" "gpu_dev" {
  metadata {
    name   = "gpu-dev"
    labels = { purpose = "development" }
  }
}

resource "kubernetes_namespace" "management" {
  metadata {
    name = "management"
  }
}

resource "kubernetes_namespace" "monitoring" {
  metadata {
    name = "monitoring"
  }
}

resource "kubernetes_service_account" "gpu_dev_pod" {
  metadata {
    name        = "gpu-dev-pod-sa"
    namespace   = kubernetes_namespace.gpu_dev.id
    annotations = { "eks.amazonaws.com/role-arn" = aws_iam_role.gpu_dev_pod_role.arn }
  }
}

resource "kubernetes_config_map" "aws_auth" {
  metadata {
    name      = "aws-auth"
    namespace = "kube-system"
  }
  data = { mapRoles = yamlencode([{ rolearn = aws_iam_role.eks_node_role.arn, groups = ["system:nodes"] }]) }
}

resource "kubernetes_secret" "grafana" {
  metadata {
    name      = "grafana-cloud-credentials"
    namespace = kubernetes_namespace.monitoring.id
  }
  data = { password = var.secret }
}

resource "kubernetes_persistent_volume_claim" "git_cache" {
  wait_until_bound = false
  metadata {
    name      = "git-cache"
    namespace = kubernetes_namespace.management.id
  }
  spec {
    access_modes = ["ReadWriteOnce"]
    resources {
      requests = { storage = "100Gi" }
    }
  }
}

resource "helm_release" "nvidia_gpu_operator" {
  name             = "gpu-operator"
  chart            = "gpu-operator"
  repository       = var.charts
  namespace        = "gpu-operator"
  create_namespace = true
  wait             = false
  values           = [yamlencode({ token = var.secret })]
}

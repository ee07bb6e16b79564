# EKS. The role needs ec2:DescribeInstanceTopology. Nodes are known by their providerID, so no broker runs.
provider: {name: aws}
serviceAccount:
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/topocast"}

"""What the statuses of Deployments, pods and containers say: whether they serve, and if not, why."""

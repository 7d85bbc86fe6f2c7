apiVersion: v2
name: seedsweep
description: Trains one configuration under many random seeds, and reports the distribution of scores.
type: application
version: 0.3.0
appVersion: 0.3.0
# Jobs need podFailurePolicy and backoffLimitPerIndex; the chart needs ValidatingAdmissionPolicy.
kubeVersion: ">=1.30.0-0"

/**
 * Locks and leader election through the Tenure sidecar. Start at {@link dev.tenure.TenureClient}.
 */
package dev.tenure;

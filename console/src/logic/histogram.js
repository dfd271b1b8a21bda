// @ts-check
// From counters that only rise to the latency of one stretch of time.

/** @import { Histogram, Latency } from "../types.js" */
import { own } from "./format.js";

/**
 * @param {Histogram[]} parts
 * @returns {Histogram}
 */
export function sum(parts) {
  const bounds_us = parts.find((it) => it.bounds_us.length > 0)?.bounds_us ?? [];
  const alike = parts.filter((it) => String(it.bounds_us) === String(bounds_us));
  return {
    bounds_us,
    within: bounds_us.map((_, index) => alike.reduce((total, it) => total + (it.within[index] ?? 0), 0)),
    count: alike.reduce((total, it) => total + it.count, 0),
  };
}

/**
 * What all replicas counted in one lane between two readings. A replica that one of them lacks, or that has started
 * again in between, is left out: its counters say nothing about that time.
 * @param {Latency} before
 * @param {Latency} after
 * @param {string} lane
 */
export function between(before, after, lane) {
  const parts = Object.entries(after.replicas).flatMap(([replica, lanes]) => {
    const [old, now] = [own(before.replicas, replica)?.[lane], lanes[lane]];
    if (!old || !now) return [];
    const within = now.within.map((value, index) => value - (old.within[index] ?? 0));
    const count = now.count - old.count;
    return count < 0 || within.some((it) => it < 0) ? [] : [{ bounds_us: now.bounds_us, within, count }];
  });
  return sum(parts);
}

/**
 * In milliseconds, interpolated within its bucket as Prometheus does. Null if nothing was counted.
 * @param {Histogram} histogram
 * @param {number} share
 */
export function quantile({ bounds_us, within, count }, share) {
  if (count === 0) return null;
  let [lower, below] = [0, 0];
  for (const [index, upper] of bounds_us.entries()) {
    const upTo = within[index] ?? 0;
    if (upTo >= share * count) return (lower + ((upper - lower) * (share * count - below)) / (upTo - below)) / 1000;
    [lower, below] = [upper, upTo];
  }
  return lower / 1000;
}

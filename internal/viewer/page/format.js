/** @import {Func, Thread} from './types.js' */

/**
 * @param {number} n
 * @param {number} [decimals]
 */
export function count(n, decimals = 0) {
  return n.toLocaleString('en-US', { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

/**
 * @param {number} n
 * @param {string} noun
 */
export function counted(n, noun) {
  return `${count(n)} ${noun}${Math.round(n) === 1 ? '' : 's'}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  return `${(100 * part / Math.max(whole, 1)).toFixed(1)}%`;
}

/** @param {number} ns */
function timeUnitFor(ns) {
  const power = clamp(Math.floor(Math.log10(Math.max(ns, 1)) / 3), 0, 3);
  return { size: 1000 ** power, name: ['ns', 'µs', 'ms', 's'][power] };
}

/**
 * Returns a length to three figures or more.
 * @param {number} length
 * @param {string} unit "ns", "ticks", or anything else for instructions
 */
export function measure(length, unit) {
  if (unit !== 'ns') return counted(length, unit === 'ticks' ? 'tick' : 'instruction');
  const { size, name } = timeUnitFor(length);
  const value = length / size;
  return `${count(value, size === 1 || value >= 100 ? 0 : value >= 10 ? 1 : 2)} ${name}`;
}

/**
 * Returns a point on an axis, precisely enough to tell it from one that is a step away.
 * @param {number} x
 * @param {number} step
 * @param {string} unit
 * @param {number} [largest] chooses the unit of time
 */
export function position(x, step, unit, largest = x) {
  if (unit !== 'ns') return step >= 1e6 && x > 0 ? `${count(x / 1e6)} M` : count(x);
  const { size, name } = timeUnitFor(largest);
  return `${count(x / size, clamp(Math.ceil(Math.log10(size / step) - 1e-9), 0, 12))} ${name}`;
}

/** @param {Func} func */
export function shortName(func) {
  return func.short ?? func.name;
}

/** @param {Thread} thread */
export function threadName({ pid, tid, name }) {
  if (tid < 0) return 'Unknown thread';
  return `${name || 'Thread'} ${pid === tid ? tid : `${pid}/${tid}`}`;
}

/**
 * @param {number} x
 * @param {number} least
 * @param {number} most
 */
export function clamp(x, least, most) {
  return Math.max(least, Math.min(x, most));
}

/** @import {Axis, Call, CallRef, Overview, Span} from './types.js' */
import { Asker } from './api.js';
import { clamp } from './format.js';

/** @typedef {'axis' | 'view' | 'call' | 'range' | 'sought'} Topic */

/** What the user is looking at. All parts of the page follow it. */
export class Model extends EventTarget {
  /** @param {Overview} overview */
  constructor(overview) {
    super();
    this.overview = overview;
    const { timeUnit, stretched, threads, crashed } = overview;
    // Stretched time is worth showing only to line threads up.
    /** @type {Axis} */
    this.axis = timeUnit && crashed < 0 && (!stretched || threads.length > 1) ? 'time' : 'instructions';
    this.view = this.whole();
    /** @type {Call | null} */
    this.call = null;
    /** @type {Span | null} */
    this.range = null;
    /** The thread that the range is about, or -1 for all. */
    this.scope = -1;
    /** The function whose slowest calls are listed, or -1. */
    this.sought = -1;
    this.caller = new Asker();
  }

  /**
   * @param {Topic} topic
   * @param {() => void} listener
   */
  on(topic, listener) {
    this.addEventListener(topic, listener);
  }

  /** @param {Topic} topic */
  tell(topic) {
    this.dispatchEvent(new Event(topic));
  }

  get unit() {
    return this.axis === 'time' ? this.overview.timeUnit : 'instructions';
  }

  /**
   * @param {number} thread
   * @returns {Span}
   */
  extentOfThread(thread) {
    const { from, to, instructions } = this.overview.threads[thread];
    return this.axis === 'time' ? { from, to } : { from: 0, to: instructions };
  }

  /**
   * @param {Call} call
   * @returns {Span}
   */
  extentOfCall({ from, to, start, end }) {
    return this.axis === 'time' ? { from, to } : { from: start, to: end };
  }

  /** @returns {Span} the whole run, with a margin that shows where it ends */
  whole() {
    const end = this.overview.threads.reduce((most, _, i) => Math.max(most, this.extentOfThread(i).to), 1);
    return { from: -0.005 * end, to: 1.005 * end };
  }

  /** @param {Axis} axis */
  setAxis(axis) {
    if (axis === this.axis || !this.overview.timeUnit) return;
    this.axis = axis;
    this.view = this.whole();
    this.tell('axis');
    if (this.range) this.setRange(null);
    if (this.call) this.frame(this.extentOfCall(this.call));
    else this.tell('view');
  }

  /** The shortest view that numbers can still divide into pixels. */
  get narrowest() {
    return Math.max(8, this.view.to * 1e-11);
  }

  /** @param {Span} view */
  setView({ from, to }) {
    const whole = this.whole();
    const length = clamp(to - from, this.narrowest, whole.to - whole.from);
    from = clamp((from + to - length) / 2, whole.from, whole.to - length);
    this.view = { from, to: from + length };
    this.tell('view');
  }

  /**
   * @param {number} factor by which the view grows
   * @param {number} anchor the share of its width that stays in place
   */
  zoom(factor, anchor) {
    const { from, to } = this.view;
    const growth = Math.max((to - from) * factor, this.narrowest) - (to - from);
    this.setView({ from: from - growth * anchor, to: to + growth * (1 - anchor) });
  }

  /** @param {number} share of the view's width */
  pan(share) {
    const { from, to } = this.view;
    this.setView({ from: from + share * (to - from), to: to + share * (to - from) });
  }

  /** @param {Span} span is shown with some of what is around it */
  frame({ from, to }) {
    const margin = Math.max((to - from) / 4, 20);
    this.setView({ from: from - margin, to: to + margin });
  }

  /**
   * @param {CallRef & {near?: string}} ref
   * @param {'stay' | 'reveal' | 'frame'} [motion] of the view
   * @param {() => void} [then]
   */
  select({ thread, at, depth, near }, motion = 'stay', then = undefined) {
    this.caller.ask('call', { thread, at, depth, near }, (/** @type {Call | undefined} */ call) => {
      if (!call) return;
      this.call = call;
      const { from, to } = this.extentOfCall(call);
      const length = this.view.to - this.view.from;
      const isHidden = to < this.view.from || from > this.view.to;
      if (motion === 'frame' || (motion === 'reveal' && to - from < length / 500)) this.frame({ from, to });
      else if (motion === 'reveal' && isHidden) this.setView({ from: from - length / 4, to: from + 3 * length / 4 });
      this.tell('call');
      then?.();
    });
  }

  deselect() {
    this.caller.cancel();
    this.call = null;
    this.tell('call');
  }

  /**
   * @param {Span | null} range
   * @param {number} [scope]
   */
  setRange(range, scope = this.scope) {
    const round = this.axis === 'time' ? Number : Math.round;
    range &&= { from: Math.max(round(range.from), 0), to: round(range.to) };
    this.range = range && range.to - range.from >= 0.01 ? range : null;
    this.scope = scope;
    this.tell('range');
  }

  /** @param {number} func */
  seek(func) {
    this.sought = func;
    this.tell('sought');
  }
}

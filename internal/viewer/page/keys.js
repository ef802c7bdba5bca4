/** @import {Search} from './search.js' */
/** @import {Timeline} from './timeline.js' */
import { button, el, isTaken } from './dom.js';
import { clamp } from './format.js';

const help = [
  ['W  S', 'Zoom in and out, also by Ctrl and the wheel'],
  ['A  D', 'Move left and right, also by Shift and the wheel or a drag'],
  ['0', 'Show the whole run'],
  ['F', 'Zoom to the selected call or range'],
  ['↑  ↓', 'Select the caller, or the first callee'],
  ['←  →', 'Select the call before or after'],
  ['[  ]', 'Select the thread above or below'],
  ['C', 'Fold or unfold the selected thread'],
  ['M', 'Make the selected call, or else the view, the range; a drag makes one too'],
  ['/', 'Find a function’s slowest calls'],
  ['N  P', 'Go to the next or previous of those'],
  ['T', 'Measure in time or in instructions'],
  ['Esc', 'Clear the call, then the range, then the search'],
];

/** Returns the button that shows the keys. */
export function helpButton() {
  const rows = help.map(([keys, action]) => el('tr', {}, el('td', {}, ...keys.split('  ').map((key) => el('kbd', {}, key))), el('td', {}, action)));
  const dialog = el('dialog', { 'aria-label': 'Keys' }, el('h2', {}, 'Keys'), el('table', {}, ...rows));
  dialog.append(button('Close', () => dialog.close()));
  return button('?', () => {
    document.body.append(dialog);
    dialog.showModal();
  }, { class: 'icon', 'aria-label': 'Keys', title: 'Keys ( ? )' });
}

/**
 * Moves the view for as long as W, A, S or D is held. Those go by their place on the keyboard, whatever its layout.
 * @param {Timeline} timeline
 * @param {() => number} pointer
 */
function followHeldKeys({ model }, pointer) {
  const anchor = () => {
    const { call, view } = model;
    const { from, to } = call ? model.extentOfCall(call) : view;
    const middle = (clamp(from, view.from, view.to) + clamp(to, view.from, view.to)) / 2;
    return Number.isNaN(pointer()) ? (middle - view.from) / (view.to - view.from) : pointer();
  };
  /** @type {Record<string, (seconds: number) => void>} */
  const motions = {
    KeyW: (seconds) => model.zoom(Math.exp(-4 * seconds), anchor()),
    KeyS: (seconds) => model.zoom(Math.exp(4 * seconds), anchor()),
    KeyA: (seconds) => model.pan(-seconds),
    KeyD: (seconds) => model.pan(seconds),
  };
  const tap = 0.08;
  /** @type {Map<string, number>} the time up to which each has been obeyed */
  const held = new Map();
  const go = () => {
    const now = performance.now() / 1000;
    for (const [code, since] of held) {
      if (now <= since) continue;
      motions[code](Math.min(now - since, tap));
      held.set(code, now);
    }
    if (held.size > 0) requestAnimationFrame(go);
  };
  addEventListener('keydown', (event) => {
    if (!(event.code in motions) || isTaken(event)) return;
    event.preventDefault();
    if (held.has(event.code)) return;
    motions[event.code](tap);
    if (held.size === 0) requestAnimationFrame(go);
    held.set(event.code, performance.now() / 1000 + tap);
  });
  addEventListener('keyup', (event) => held.delete(event.code));
  addEventListener('blur', () => held.clear());
}

/**
 * @param {Timeline} timeline
 * @param {() => number} pointer
 * @param {Search} search
 * @param {HTMLElement} helper the button
 */
export function followKeys(timeline, pointer, search, helper) {
  const { model, tracks } = timeline;
  followHeldKeys(timeline, pointer);
  const selectThread = (/** @type {number} */ step) => {
    const running = tracks.map(({ thread }) => thread).filter((thread) => model.overview.threads[thread].instructions > 0);
    const thread = running[model.call ? running.indexOf(model.call.thread) + step : 0];
    if (thread !== undefined) model.select({ thread, at: 0, depth: 0 }, 'reveal');
  };
  /** @type {Record<string, () => void>} */
  const anywhere = {
    '0': () => model.setView(model.whole()),
    'f': () => {
      const span = model.call ? model.extentOfCall(model.call) : model.range;
      if (span) model.frame(span);
    },
    '[': () => selectThread(-1),
    ']': () => selectThread(1),
    'c': () => tracks.length > 0 && timeline.toggle(tracks[model.call?.thread ?? 0]),
    'm': () => (model.call ? model.setRange(model.extentOfCall(model.call), model.call.thread) : model.setRange(model.view)),
    '/': () => search.field.select(),
    'n': () => search.step(1),
    'p': () => search.step(-1),
    't': () => model.setAxis(model.axis === 'time' ? 'instructions' : 'time'),
    '?': () => helper.click(),
    'escape': () => {
      if (model.call) model.deselect();
      else if (model.range || model.scope >= 0) model.setRange(null, -1);
      else model.seek(-1);
    },
  };
  addEventListener('keydown', (event) => {
    const action = anywhere[event.key.toLowerCase()];
    if (!action || isTaken(event)) return;
    event.preventDefault();
    action();
  });
  timeline.surface.element.addEventListener('keydown', (event) => {
    if (!event.key.startsWith('Arrow') || isTaken(event)) return;
    event.preventDefault();
    if (!model.call) {
      selectThread(0);
      return;
    }
    const { thread, start, end, depth } = model.call;
    const ref = {
      ArrowUp: { at: start, depth: Math.max(depth - 1, 0) },
      ArrowDown: { at: start, depth, near: 'within' },
      ArrowLeft: { at: start, depth, near: 'before' },
      ArrowRight: { at: end, depth, near: 'after' },
    }[event.key];
    if (ref) model.select({ thread, ...ref }, 'reveal');
  });
}

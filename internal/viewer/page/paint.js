/** @import {Span} from './types.js' */
/** @import {Model} from './model.js' */
/** @import {Track} from './timeline.js' */
import { clamp, counted, measure, position, shortName, threadName } from './format.js';
import { fontFamily, outline, writeLabel } from './surface.js';
import { colorOf, ink } from './theme.js';

/** @typedef {{pen: CanvasRenderingContext2D, model: Model, width: number, height: number, scrolled: number}} Scene */

export const mapHeight = 8;
export const rulerHeight = 32;
export const headingHeight = 26;
const stripHeight = 3;

/**
 * Returns the pixel of a point, not far outside the screen.
 * @param {Scene} scene
 * @param {number} x
 */
function pixelOf({ model: { view }, width }, x) {
  return clamp((x - view.from) / (view.to - view.from) * width, -10, width + 10);
}

/**
 * Returns the function that moves a picture's pixels to where they are now.
 * @param {{view: Span, width: number}} picture
 * @param {Span} view
 * @param {number} width
 */
export function refit(picture, view, width) {
  const perUnit = width / (view.to - view.from);
  const scale = (picture.view.to - picture.view.from) / picture.width * perUnit;
  const shift = (picture.view.from - view.from) * perUnit;
  return (/** @type {number} */ x) => clamp(x * scale + shift, -10, width + 10);
}

/**
 * Returns where a track's heading is on the screen. It stays in sight for as long as the track does.
 * @param {Track} track
 * @param {number} scrolled
 */
export function headingTop(track, scrolled) {
  return Math.min(Math.max(track.top - scrolled, rulerHeight), track.bottom - scrolled - headingHeight);
}

/** @param {Scene} scene */
export function paintRuler(scene) {
  const { pen, model, width } = scene;
  const { view, unit } = model;
  pen.fillStyle = ink.panel;
  pen.fillRect(0, 0, width, rulerHeight);
  pen.fillStyle = ink.line;
  pen.fillRect(0, 0, width, mapHeight);
  pen.fillRect(0, rulerHeight - 1, width, 1);

  const whole = model.whole();
  const perUnit = width / (whole.to - whole.from);
  const thumb = Math.max((view.to - view.from) * perUnit, 6);
  pen.fillStyle = ink.accent;
  pen.fillRect(Math.min((view.from - whole.from) * perUnit, width - thumb), 2, thumb, mapHeight - 4);

  const least = Math.max((view.to - view.from) * 130 / width, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  pen.font = `11px ${fontFamily}`;
  pen.fillStyle = ink.muted;
  for (let n = Math.max(Math.floor(view.from / step), 0); n * step <= view.to; n++) {
    const x = Math.round((n * step - view.from) / (view.to - view.from) * width);
    pen.fillRect(x, mapHeight + 6, 1, rulerHeight - mapHeight - 6);
    pen.fillText(position(n * step, step, unit, view.to), x + 5, mapHeight + 13);
  }
}

/**
 * @param {Scene} scene
 * @param {Span | null} range
 */
export function paintRange(scene, range) {
  if (!range) return;
  const { pen, model, width, height } = scene;
  const [left, right] = [pixelOf(scene, range.from), pixelOf(scene, range.to)];
  if (right < 0 || left > width) return;
  pen.fillStyle = ink.accent;
  pen.globalAlpha = 0.14;
  pen.fillRect(left, mapHeight, right - left, height);
  pen.globalAlpha = 1;
  pen.fillRect(left, mapHeight, 1, height);
  pen.fillRect(right - 1, mapHeight, 1, height);
  const label = measure(range.to - range.from, model.unit);
  const room = pen.measureText(label).width + 12;
  const x = clamp((left + right - room) / 2, 0, width - room);
  pen.fillRect(x, mapHeight + 3, room, 18);
  pen.fillStyle = ink.page;
  pen.fillText(label, x + 6, mapHeight + 12.5);
}

/**
 * @param {Scene} scene
 * @param {Track} track
 */
export function paintTrack(scene, track) {
  const { pen, model, scrolled, width } = scene;
  const top = track.top + headingHeight - scrolled;
  pen.save();
  pen.beginPath();
  pen.rect(0, top, width, track.rows * track.rowHeight + 6);
  pen.clip();
  paintCalls(scene, track, top);
  const { call } = model;
  if (call?.thread === track.thread) {
    const { from, to } = model.extentOfCall(call);
    outline(pen, pixelOf(scene, from), pixelOf(scene, to), top + call.depth * track.rowHeight, track.rowHeight);
  }
  pen.restore();
  paintHeading(scene, track);
  paintMarks(scene, track);
}

/**
 * @param {Scene} scene
 * @param {Track} track
 * @param {number} top
 */
function paintCalls({ pen, model, width, height }, { picture, rowHeight, isOpen }, top) {
  if (!picture) return;
  const { functions } = model.overview;
  const { calls, crowds } = picture;
  const move = refit(picture, model.view, width);
  const thickness = isOpen ? rowHeight - 1 : rowHeight;
  const strength = (/** @type {number} */ func) => (model.sought < 0 || model.sought === func ? 1 : 0.5);
  const isHidden = (/** @type {number} */ y) => y < -rowHeight || y > height;

  /** @type {Map<number, {func: number, left: number, right: number}[]>} by row */
  const runs = new Map();
  for (let i = 0; i < crowds.length; i += 5) {
    const [y, func, left, right] = [top + crowds[i] * rowHeight, crowds[i + 1], move(crowds[i + 2]), move(crowds[i + 3])];
    if (isHidden(y)) continue;
    pen.globalAlpha = strength(func) * (0.4 + 0.15 * crowds[i + 4]);
    pen.fillStyle = colorOf(functions[func]);
    pen.fillRect(left, y, right - left, thickness);
    const row = runs.get(y) ?? [];
    const last = row.at(-1);
    if (last?.func === func && left - last.right < 1) last.right = right;
    else runs.set(y, row).get(y)?.push({ func, left, right });
  }
  if (isOpen) {
    // A comb over the crowds tells them from single calls.
    pen.globalAlpha = 0.55;
    pen.fillStyle = ink.page;
    for (let x = 1; x < width; x += 4) pen.fillRect(x, 0, 1, height);
    pen.font = `italic 12px ${fontFamily}`;
    for (const [y, row] of runs) {
      for (const { func, left, right } of row) {
        pen.globalAlpha = Math.max(strength(func), 0.7);
        writeLabel(pen, shortName(functions[func]), Math.max(left, 0), Math.min(right, width), y);
      }
    }
  }

  pen.font = `12px ${fontFamily}`;
  for (let i = 0; i < calls.length; i += 6) {
    const [y, func, left, right] = [top + calls[i] * rowHeight, calls[i + 1], move(calls[i + 2]), move(calls[i + 3])];
    if (isHidden(y)) continue;
    pen.globalAlpha = strength(func);
    pen.fillStyle = colorOf(functions[func]);
    pen.fillRect(left, y, Math.max(right - left - (isOpen ? 1 : 0), 1), thickness);
    pen.globalAlpha = Math.max(strength(func), 0.7);
    if (isOpen) writeLabel(pen, shortName(functions[func]), Math.max(left, 0), Math.min(right, width), y);
  }
  pen.globalAlpha = 1;
}

/**
 * @param {Scene} scene
 * @param {Track} track
 */
function paintHeading({ pen, model, width, scrolled }, track) {
  const thread = model.overview.threads[track.thread];
  const top = headingTop(track, scrolled);
  const middle = top + (headingHeight - stripHeight) / 2;
  pen.fillStyle = ink.panel;
  pen.fillRect(0, top, width, headingHeight - 1);
  pen.fillStyle = ink.muted;
  pen.beginPath();
  for (const [x, y] of track.isOpen ? [[8, -2], [16, -2], [12, 3]] : [[10, -4], [15, 0], [10, 4]]) pen.lineTo(x, middle + y);
  pen.fill();
  pen.font = `600 12px ${fontFamily}`;
  pen.fillStyle = ink.text;
  pen.fillText(threadName(thread), 24, middle);
  const x = 36 + pen.measureText(threadName(thread)).width;
  pen.font = `12px ${fontFamily}`;
  pen.fillStyle = ink.muted;
  pen.fillText(counted(thread.instructions, 'instruction') + (thread.gaps ? ` · ${counted(thread.gaps, 'gap')}` : ''), x, middle);
}

/**
 * Marks summaries, waits, gaps and the crash.
 * @param {Scene} scene
 * @param {Track} track
 */
function paintMarks(scene, track) {
  const { pen, model, width, height, scrolled } = scene;
  const top = headingTop(track, scrolled) + headingHeight;
  const depth = Math.min(track.bottom - scrolled, height) - top;
  const { picture } = track;
  if (picture) {
    const move = refit(picture, model.view, width);
    const each = (/** @type {number[]} */ edges, /** @type {(left: number, length: number) => void} */ paint) => {
      for (let i = 0; i < edges.length; i += 2) paint(move(edges[i]), move(edges[i + 1]) - move(edges[i]));
    };
    pen.fillStyle = ink.muted;
    each(picture.sampled, (left, length) => {
      for (let x = left; x < left + length; x += 6) pen.fillRect(x, top - stripHeight - 1, Math.min(3, left + length - x), 2);
    });
    pen.fillStyle = ink.page;
    pen.globalAlpha = 0.55;
    each(picture.waits, (left, length) => pen.fillRect(left, top, length, depth));
    pen.fillStyle = ink.danger;
    for (const gap of picture.gaps) {
      const [left, length] = [move(gap.left) - 1, move(gap.right) - move(gap.left) + 2];
      pen.globalAlpha = length > 4 ? 0.25 : 0.7;
      pen.fillRect(left, top, length, depth);
      pen.globalAlpha = 1;
      pen.fillRect(left - 1, top - stripHeight - 2, length + 2, stripHeight + 2);
    }
    pen.globalAlpha = 1;
  }
  const x = pixelOf(scene, model.extentOfThread(track.thread).to);
  if (track.thread === model.overview.crashed && x >= 0 && x <= width) {
    pen.fillStyle = ink.danger;
    pen.fillRect(x, top - 4, 2, depth + 4);
    pen.fillRect(x - 44, top - headingHeight + 4, 46, 18);
    pen.fillStyle = ink.page;
    pen.font = `600 12px ${fontFamily}`;
    pen.fillText('crash', x - 38, top - headingHeight + 13.5, 35);
  }
}

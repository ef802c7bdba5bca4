// What the mouse and the wheel do in the timeline.

/** @import {Timeline, Track} from './timeline.js' */
import { hideTooltip, showTooltip } from './dom.js';
import { count, counted } from './format.js';
import { headingHeight, headingTop, mapHeight, refit, rulerHeight } from './paint.js';

/** @typedef {{cursor?: string, tip?: string[], click?: () => void}} Target */

/**
 * Returns what is at a point of the screen.
 * @param {Timeline} timeline
 * @param {{x: number, y: number}} point
 * @returns {Target}
 */
function targetAt(timeline, { x, y }) {
  const { model, surface } = timeline;
  if (y < mapHeight) return { cursor: 'pointer', click: () => jump(timeline, x) };
  if (y < rulerHeight) return { cursor: 'col-resize', click: () => model.setRange(null) };
  const track = timeline.visibleTracks().find(({ bottom }) => y + surface.top < bottom);
  if (track && (!track.isOpen || y < headingTop(track, surface.top) + headingHeight)) {
    return { cursor: 'pointer', click: () => timeline.toggle(track) };
  }
  return (track && barAt(timeline, track, x, y)) ?? { click: () => model.deselect() };
}

/**
 * @param {Timeline} timeline
 * @param {Track} track
 * @param {number} x
 * @param {number} y
 * @returns {Target | undefined}
 */
function barAt({ model, surface }, { picture, thread, top, rowHeight }, x, y) {
  if (!picture) return undefined;
  const move = refit(picture, model.view, surface.width);
  const depth = Math.floor((y + surface.top - top - headingHeight) / rowHeight);
  const find = (/** @type {number[]} */ list, /** @type {number} */ size) => {
    for (let i = 0; i < list.length; i += size) {
      if (list[i] === depth && move(list[i + 2]) <= x && x < move(list[i + 3])) return list.slice(i, i + size);
    }
    return undefined;
  };
  const gap = picture.gaps.find(({ left, right }) => move(left) - 2 <= x && x <= move(right) + 2);
  const gapTip = gap ? [`${gap.count > 1 ? `${count(gap.count)} gaps. The first` : 'Gap'}: ${gap.cause}.`] : [];
  const { functions } = model.overview;
  const call = find(picture.calls, 6);
  if (call) {
    const [, func, , , at, length] = call;
    return {
      cursor: 'pointer',
      tip: [functions[func].name, functions[func].module, length < 0 ? 'One call. Click for its length.' : counted(length, 'instruction'), ...gapTip],
      click: () => model.select({ thread, at, depth }),
    };
  }
  const crowd = find(picture.crowds, 5);
  if (crowd) {
    return {
      cursor: 'zoom-in',
      tip: [`Mostly ${functions[crowd[1]].name}`, 'Calls too short to tell apart. Click to zoom in.', ...gapTip],
      click: () => model.zoom(1 / 20, x / surface.width),
    };
  }
  return gap && { tip: ['The flow is unknown here', ...gapTip] };
}

/**
 * Centres the view on a pixel of the bar that stands for the whole run.
 * @param {Timeline} timeline
 * @param {number} x
 */
function jump({ model, surface }, x) {
  const whole = model.whole();
  const middle = whole.from + x / surface.width * (whole.to - whole.from);
  const half = (model.view.to - model.view.from) / 2;
  model.setView({ from: middle - half, to: middle + half });
}

/**
 * @param {Timeline} timeline
 * @returns {() => number} where the pointer is, as a share of the width, or NaN if it is elsewhere
 */
export function followPointer(timeline) {
  const { model, surface } = timeline;
  const { canvas } = surface;
  let pointerX = NaN;
  /** @type {{x: number, y: number, point: number, pans: boolean, hasMoved: boolean} | null} */
  let drag = null;

  canvas.addEventListener('pointerdown', (event) => {
    if (event.button > 1) return;
    const { x, y } = surface.pointOf(event);
    drag = { x, y, point: timeline.pointAt(x), pans: event.shiftKey || event.button === 1 || event.pointerType === 'touch', hasMoved: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener('pointermove', (event) => {
    const point = surface.pointOf(event);
    const { x } = point;
    const moved = x - pointerX;
    pointerX = x;
    if (!drag) {
      const { cursor = '', tip } = targetAt(timeline, point);
      canvas.style.cursor = cursor;
      if (tip) showTooltip(event, tip[0], ...tip.slice(1));
      else hideTooltip();
      return;
    }
    drag.hasMoved ||= Math.abs(x - drag.x) > 3;
    if (!drag.hasMoved) return;
    if (drag.y < mapHeight) {
      jump(timeline, x);
    } else if (drag.pans) {
      model.pan(-(moved || 0) / surface.width);
    } else {
      const end = timeline.pointAt(x);
      timeline.sweep = { from: Math.min(drag.point, end), to: Math.max(drag.point, end) };
      timeline.redraw();
    }
    hideTooltip();
  });
  const endDrag = () => {
    drag = timeline.sweep = null;
    timeline.redraw();
  };
  canvas.addEventListener('pointerup', () => {
    if (timeline.sweep) model.setRange(timeline.sweep);
    else if (drag && !drag.hasMoved) targetAt(timeline, drag).click?.();
    endDrag();
  });
  canvas.addEventListener('pointercancel', endDrag);
  canvas.addEventListener('pointerleave', () => { pointerX = NaN; });
  canvas.addEventListener('dblclick', (event) => {
    const { cursor, tip } = targetAt(timeline, surface.pointOf(event));
    if (tip && cursor === 'pointer' && model.call) model.frame(model.extentOfCall(model.call));
  });
  canvas.addEventListener('wheel', (event) => {
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    if (event.ctrlKey || event.metaKey) {
      // A pinch sends many small steps, and a wheel a few large ones.
      model.zoom(Math.exp(Math.sign(dy) * Math.log1p(Math.abs(dy)) * 0.08), surface.pointOf(event).x / surface.width);
    } else if (event.shiftKey || Math.abs(dx) > Math.abs(dy)) {
      model.pan((dx || dy) / surface.width);
    } else {
      return;
    }
    event.preventDefault();
  }, { passive: false });
  model.on('view', hideTooltip);
  surface.element.addEventListener('scroll', hideTooltip);
  return () => pointerX / surface.width;
}

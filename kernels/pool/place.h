// Which outputs a thread owns. The grid's x is the innermost axis in memory:
//   channels last:  x = vectors of LANES channels, y = strips of columns, z = strips of rows, depth, image
//   channels first: x = strips of columns, y = strips of rows, z = depth, channel, image

typedef struct { Index image, channel, depth, row, column; } Place;
typedef struct { Index image, channel, depth, row, column; } Strides;

FUNCTION Place place_of(Thread at, Index channels, Axis d, Axis h, Axis w) {
    Place place;
    Count rest = (Count)at.z;
#if CHANNELS_LAST
    const Count strips = (Count)CEIL_DIV(h.out, h.strip);
    place.channel = at.x * LANES;
    place.column = first_output(w, at.y);
    place.row = first_output(h, (Index)(rest % strips));
    rest /= strips;
    place.image = (Index)(rest / (Count)d.out);
#else
    place.column = first_output(w, at.x);
    place.row = first_output(h, at.y);
    place.channel = (Index)(rest / (Count)d.out % (Count)channels);
    place.image = (Index)(rest / (Count)d.out / (Count)channels);
#endif
    place.depth = (Index)(rest % (Count)d.out);
    return place;
}

FUNCTION Index plane_offset(Place place, Strides s) { return place.image * s.image + place.channel * s.channel; }

FUNCTION Index output_offset(Place place, Strides s) {
    return plane_offset(place, s) + place.depth * s.depth + place.row * s.row + place.column * s.column;
}

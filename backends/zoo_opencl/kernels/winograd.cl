// What the two ends of Winograd's F(4x4, 3x3) share. Between them, each 6x6 patch is one pixel of a 1x1 convolution
// with 36 groups. The points are 0, +-FAR, +-NEAR and infinity, as in zoo.backend.WINOGRAD_POINTS. A work item takes
// one quad of channels of a patch.

#define NEAR M_SQRT1_2_F
#define FAR M_SQRT2_F

typedef struct { int channel, top, left, image, patch; } Patch;

INLINE Patch patch_of(Layer layer, uint index) {
    const int channel = 4 * take(&index, (CHANNELS + 3) / 4), patch = index;
    const int left = 4 * take(&index, (OUT_WIDTH + 3) / 4), top = 4 * take(&index, (OUT_HEIGHT + 3) / 4);
    return (Patch){channel, top, left, index, patch};
}
